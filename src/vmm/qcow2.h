/*
 * Creates, checks and reads qcow2 files. Running qemu-img instead would slow every fork, and a host
 * may have no QEMU.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* Makes the empty file `fd` an image of `size` bytes, at most 4 TiB, that names no backing file. */
int qcow2_format(int fd, uint64_t size, struct error *err);

/* Refuses a header that could make QEMU open another file, or that has features we never use. */
int qcow2_check(int fd, uint64_t size, struct error *err);

/* Writes the contents of the layer `fd` onto the raw disk `raw`. The layer may be hostile. */
int qcow2_apply(int fd, int raw, struct error *err);

/* Whether the file ends before the first cluster of data, and so can contain none of the disk. */
bool qcow2_is_empty(int fd);
