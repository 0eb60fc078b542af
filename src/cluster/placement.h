/* Which nodes may run a sandbox, and which of them is best. */
#pragma once

#include "cluster/membership.h"

/* What a sandbox needs of a node. A member that is empty or NULL asks for nothing. */
struct placement_request {
    const char *node; /* borrowed */
    char vmm[NODE_WORD_BYTES];
    char accel[NODE_WORD_BYTES];
    struct digest host_cpu;
    struct digest data; /* a manifest or an image; a node that has it cached is preferred */
};

/* For a new sandbox. `spec` needs only `from`, `vmm`, `accel` and `boot_disk`. */
int placement_for_new(struct cluster *cluster, const struct spec_request *spec,
                      struct placement_request *out, struct error *err);

/* For a sandbox that goes on from memory which `host_cpu` has saved. That is NULL for a disk alone.
 */
struct placement_request placement_for_saved(const struct spec *spec, const char *host_cpu,
                                             const char *data);

/* Whether the node could run the sandbox, and is not drained. */
bool placement_suits(const struct node *node, const struct placement_request *request);

/* The nodes that suit, the best first. If one is named, only that, or an error that says why not.
 */
GArray *placement_rank(struct cluster *cluster, const struct placement_request *request,
                       struct error *err);

/* The same among `nodes`. The node named `self` wins where little else differs. */
GArray *placement_sort(const GArray *nodes, const struct placement_request *request,
                       const char *self);
