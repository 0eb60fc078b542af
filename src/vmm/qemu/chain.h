/*
 * A QEMU guest's disk is a chain of layers, of which only the top layer is written. VMs share a
 * read-only layer by hard links, so the filesystem counts the layer's users and frees it with the
 * last link.
 *
 * QEMU gets each layer as a descriptor and each backing layer by its node name, so QEMU never
 * follows a path from a layer's header.
 */
#pragma once

#include "vmm/layers.h"
#include "vmm/qemu/qmp.h"

/* Links the layers in `from` into the empty folder `dir`, and puts a new layer on top. */
int chain_branch(struct layers *layers, int from, int dir, struct error *err);

/* Return QEMU's descriptor set, node name and -blockdev options for a layer. */
int chain_fdset(int number);
char *chain_node(int number);
json_t *chain_blockdev(const struct layers *layers, int index);

/*
 * These four steps make the top layer of a running VM read-only. chain_prepare adds a new, empty
 * layer to QEMU. chain_switch puts the new layer on top, and needs the vCPUs stopped. chain_share
 * links the read-only layers into `dir`. chain_drop_descriptors takes away QEMU's write access to
 * the old top layer.
 */
int chain_prepare(struct layers *layers, struct qmp *qmp, struct error *err);
int chain_switch(struct layers *layers, struct qmp *qmp, struct error *err);
int chain_share(const struct layers *layers, int dir, struct error *err);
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
