/*
 * A disk as a folder of files "disk.N", lowest N at the bottom. disk.0 is raw and the others are
 * qcow2. A layer in the store is a symbolic link. Every backend can start from any such folder.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>

enum { LAYERS_MAX = 48 };

struct layers {
    int dir; /* borrowed */
    int count;
    int numbers[LAYERS_MAX];
};

struct layer_name {
    char text[32];
};

struct layer_name layers_file_name(int number);

/* The number in `text`, if that is `prefix` and a number. */
bool layers_parse_number(const char *text, const char *prefix, int *number);

int layers_scan(struct layers *layers, int dir, struct error *err);
int layers_require_room(const struct layers *layers, struct error *err);

/* Returns a descriptor. */
int layers_open(const struct layers *layers, int index, bool writable, struct error *err);
