/*
 * Keeps QEMU's block nodes in step with a VM's layers, for a QEMU that has no disk server: one that
 * runs without the jail, or that release 0.1.0 started.
 *
 * QEMU gets each layer as a descriptor and each backing layer by its node name, so QEMU never
 * follows a path from a layer's header.
 */
#pragma once

#include "vmm/layers.h"
#include "vmm/qemu/qmp.h"

/* Does layers_put_under for a QEMU that has only the top layer, and whose guest has not run. */
int chain_put_under(struct layers *layers, int from, struct qmp *qmp, struct error *err);

/* Return QEMU's descriptor set, node name and -blockdev options for a layer. */
int chain_fdset(int number);
char *chain_node(int number);
json_t *chain_blockdev(const struct layers *layers, int index);

/*
 * These three steps make the top layer of a running VM read-only. chain_prepare adds a new, empty
 * layer to QEMU. chain_switch puts the new layer on top, and needs the vCPUs stopped.
 * chain_drop_descriptors takes away QEMU's write access to the old top layer.
 */
int chain_prepare(struct layers *layers, struct qmp *qmp, struct error *err);
int chain_switch(struct layers *layers, struct qmp *qmp, struct error *err);
void chain_drop_descriptors(const struct layers *layers, struct qmp *qmp);

/*
 * Asks QEMU which layer is on top, and removes the layers above that one. Call this after a failed
 * capture or a daemon's death.
 */
int chain_recover(struct layers *layers, struct qmp *qmp, struct error *err);

/*
 * If the chain is long, has QEMU merge the small upper layers into the top layer. Blocks until the
 * merge ends, which may take minutes.
 */
int chain_compact(struct layers *layers, struct qmp *qmp, struct error *err);
