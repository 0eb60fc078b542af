/* Which nodes may run a sandbox, and which of them is best. */
#pragma once

#include "cluster/cluster.h"

/* A wish is {node, vmm, accel, host_cpu, data}, and each member may be missing. */

/* For a new sandbox. `request` needs only `from`, `vmm`, `accel` and `boot_disk`. */
json_t *placement_wish_new(struct cluster *cluster, const struct spec_request *request,
                           struct error *err);

/* For one that goes on from the memory in `manifest`, which a CPU of that kind has saved. */
json_t *placement_wish_saved(const json_t *spec, const char *host_cpu, const char *manifest);

/* Whether a node that is not draining could run it. */
bool placement_suits(const json_t *node, const json_t *wish);

/* The nodes that suit, the best first. If one is named, only that, or an error that says why not.
 */
json_t *placement_rank(struct cluster *cluster, const json_t *wish, struct error *err);

/* The same among `nodes`. The one named `self` wins where little else differs. */
json_t *placement_sort(const json_t *nodes, const json_t *wish, const char *self);
