/* Which nodes may run a sandbox, and which of them is best. */
#pragma once

#include "cluster/membership.h"
#include "vm/requirements.h"

/* What a sandbox needs of a node. A member that is empty or NULL asks for nothing. */
struct placement_request {
    const char *node; /* borrowed */
    char vmm[NODE_WORD_BYTES];
    char accel[NODE_WORD_BYTES];
    struct requirements memory; /* of the saved memory, if there is any */
    struct digest data;         /* a manifest or an image; a node that has it cached is preferred */
};

/* The request for a new sandbox. `spec` needs only `from`, `vmm`, `accel` and `boot_disk`. */
int placement_for_new(struct cluster *cluster, const struct spec_request *spec,
                      struct placement_request *out, struct error *err);

/* The request for a sandbox that continues from saved state. `memory` is NULL for a disk alone. */
struct placement_request placement_for_saved(const struct spec *spec,
                                             const struct requirements *memory, const char *data);

/* Whether the node could run the sandbox, and is not drained. */
bool placement_suits(const struct node *node, const struct placement_request *request);

/*
 * Returns the suitable nodes, the best first, as an array of struct node. If the request names a
 * node, returns only that node, or fails with the reason why the node is unsuitable.
 */
GArray *placement_rank(struct cluster *cluster, const struct placement_request *request,
                       struct error *err);

/* Says why no node suits, with the reason of one that is not drained. Returns -1. */
int placement_explain(struct cluster *cluster, const struct placement_request *request,
                      struct error *err);

/* Ranks `nodes` as placement_rank does. The node named `self` wins where little else differs. */
GArray *placement_sort(const GArray *nodes, const struct placement_request *request,
                       const char *self);
