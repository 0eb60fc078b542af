/* qcow2 headers. Handled here because starting qemu-img would add to every fork. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Makes the empty file `fd` an image of `size` bytes that names no backing file. At most 4 TiB. */
int qcow2_format(int fd, uint64_t size, struct error *err);

/* Refuses a header that could make QEMU open another file, or that differs from ours in kind. */
int qcow2_check(int fd, uint64_t size, struct error *err);
