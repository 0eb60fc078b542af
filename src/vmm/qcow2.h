/*
 * Creates and checks qcow2 files. Running qemu-img instead would slow every fork, and a host
 * may have no QEMU.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define QCOW2_CLUSTER_BYTES (UINT64_C(1) << QCOW2_CLUSTER_BITS)
#define QCOW2_TABLE_ENTRIES (QCOW2_CLUSTER_BYTES / 8)

enum { QCOW2_CLUSTER_BITS = 16 };

/* The first clusters of a file that qcow2_format has made, in order. */
enum { QCOW2_HEADER, QCOW2_REFCOUNT_TABLE, QCOW2_REFCOUNT_BLOCK, QCOW2_L1_TABLE, QCOW2_FIRST_FREE };

/* Makes the empty file `fd` an image of `size` bytes, at most 4 TiB, that names no backing file. */
int qcow2_format(int fd, uint64_t size, struct error *err);

/* Refuses a header that could make QEMU open another file, or that has features we never use. */
int qcow2_check(int fd, uint64_t size, struct error *err);

/* Whether the file ends before the first cluster of data, and so can contain none of the disk. */
bool qcow2_is_empty(int fd);

/* Whether qcow2_format was interrupted. */
bool qcow2_is_half_made(int fd);
