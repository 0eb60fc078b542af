/*
 * A disk is a folder of layers named "disk.N", with the lowest N at the bottom. disk.0 is raw and
 * the others are qcow2. A layer that lies in the store appears as a symbolic link. Every backend
 * can start from any such folder.
 *
 * Only the top layer is written. VMs share a read-only layer by hard links, so the filesystem
 * counts the layer's users and frees it with the last link.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define VMM_LAYER_PREFIX "disk."
#define VMM_BASE_DISK VMM_LAYER_PREFIX "0"

enum { LAYERS_MAX = 48 };

struct layers {
    int dir; /* Borrowed. */
    int count;
    int numbers[LAYERS_MAX];
};

struct layer_name {
    char text[32];
};

struct layer_name layers_file_name(int number);

/* Sets `number` and returns true if `text` is `prefix` followed by a number. */
bool layers_parse_number(const char *text, const char *prefix, int *number);

/* Lists the layers in `dir`, from the bottom up. */
int layers_scan(struct layers *layers, int dir, struct error *err);

/* Returns the size that a guest sees of the disk in `dir`. */
int64_t layers_disk_bytes(int dir, struct error *err);

/* Links the layers in `from` into `dir`, which has none, and puts an empty layer on top. */
int layers_branch(struct layers *layers, int from, int dir, struct error *err);

/* The two halves of layers_branch, for a VMM that starts before its disk is known. */
int layers_begin(struct layers *layers, int dir, uint64_t disk_bytes, struct error *err);
int layers_put_under(struct layers *layers, int from, struct error *err);

/* Adds an empty layer on top. */
int layers_push(struct layers *layers, struct error *err);
void layers_remove(struct layers *layers, int index);

static inline int layers_top(const struct layers *layers)
{
    return layers->numbers[layers->count - 1];
}

/* Whether the layers under the top one are the whole disk. Flush the disk before relying on it. */
bool layers_top_is_empty(const struct layers *layers);

/*
 * If the chain is long, returns the index above which the layers should be merged into the top one.
 * Otherwise returns -1.
 */
int layers_choose_merge(const struct layers *layers);

/* Opens the layer at `index`, counted from the bottom, and returns the descriptor. */
int layers_open(const struct layers *layers, int index, bool writable, struct error *err);

/* Opens each layer into `fds`, all or none. `writable` applies to the top layer. */
int layers_open_all(const struct layers *layers, bool writable, int *fds, struct error *err);

/*
 * Refuses a disk layer that is unsafe to open. Layers come from VMMs and from imported archives,
 * and neither is trusted. `index` counts from the bottom of the disk.
 */
int vmm_check_layer(int fd, int index, uint64_t disk_bytes, struct error *err);

/* Links the lowest `count` layers into the folder `to`. */
int layers_link(const struct layers *layers, int count, int to, struct error *err);

/* Blocks until the layers in `dir`, and their names, would survive a power cut. */
int layers_sync(int dir, struct error *err);

/*
 * Links into `to` the disk that a VMM has left in `from`, and checks each layer as vmm_check_layer
 * does. An empty top layer is left out, since it may be only half created.
 */
int layers_salvage(int from, uint64_t disk_bytes, int to, struct error *err);

/*
 * Copies the layers in `from` into one raw VMM_BASE_DISK in `to`, for a VMM that can use no
 * layers. Returns the new disk, open for writing.
 */
int layers_flatten(int from, int to, struct error *err);
