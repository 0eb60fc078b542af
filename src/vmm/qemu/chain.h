/*
 * A QEMU guest's disk: a chain of layers, of which only the top one is written. VMs share a frozen
 * layer by a hard link, so the filesystem counts its users, and removing the last of them frees it.
 *
 * QEMU gets each layer as a descriptor and each backing layer by name, so it never follows a
 * path that a layer's header holds.
 */
#pragma once

#include "vmm/layers.h"
#include "vmm/qemu/qmp.h"

/* Links all of `from` into the empty folder `dir`, and puts a new layer on top. */
int layers_branch(struct layers *layers, int from, int dir, struct error *err);

/* QEMU's descriptor set, node name and -blockdev options for a layer. */
int layers_fdset(int number);
char *layers_node(int number);
json_t *layers_blockdev(const struct layers *layers, int index);

/*
 * Freezing the top layer of a running VM. `prepare` readies a new one; `switch` needs the VM
 * stopped; `share` links the frozen ones into `dir`; `drop_descriptors` takes back write access.
 */
int layers_prepare(struct layers *layers, struct qmp *qmp, struct error *err);
int layers_switch(struct layers *layers, struct qmp *qmp, struct error *err);
int layers_share(const struct layers *layers, int dir, struct error *err);
void layers_drop_descriptors(const struct layers *layers, struct qmp *qmp);

/* After a failure or a daemon's death: asks QEMU which layer is on top, and drops any above. */
int layers_recover(struct layers *layers, struct qmp *qmp, struct error *err);

/* Once the chain is long, has QEMU merge its small upper layers into the top one. May be slow. */
int layers_compact(struct layers *layers, struct qmp *qmp, struct error *err);
