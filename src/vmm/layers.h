/*
 * A disk is a folder of layers named "disk.N", with the lowest N at the bottom. disk.0 is raw and
 * the others are qcow2. A layer that lies in the store appears as a symbolic link. Every backend
 * can start from any such folder.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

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
/* Fails if the disk cannot take another layer. */
int layers_require_room(const struct layers *layers, struct error *err);

/* Opens the layer at `index`, counted from the bottom, and returns the descriptor. */
int layers_open(const struct layers *layers, int index, bool writable, struct error *err);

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
 * Copies the layers in `from` into one raw VMM_BASE_DISK in `to`, for a VMM that takes only raw
 * disks. Returns the new disk, open for writing.
 */
int layers_flatten(int from, int to, struct error *err);
