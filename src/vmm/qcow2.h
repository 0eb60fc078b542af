/* qcow2, handled here because qemu-img would add to every fork, and a host may have no QEMU. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Makes the empty file `fd` an image of `size` bytes that names no backing file. At most 4 TiB. */
int qcow2_format(int fd, uint64_t size, struct error *err);

/* Refuses a header that could make QEMU open another file, or that differs from ours in kind. */
int qcow2_check(int fd, uint64_t size, struct error *err);

/* Writes what the layer `fd` holds onto the raw disk `raw`. The layer may be hostile. */
int qcow2_apply(int fd, int raw, struct error *err);
