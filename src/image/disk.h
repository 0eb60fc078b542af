/* Formats the private disk that receives a guest's writes. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Creates `name` in `dir` as a sparse file with an empty ext4 filesystem. Waits for mke2fs. */
int disk_format(int dir, const char *name, uint64_t size, struct error *err);

/* Fails, naming the package, if mke2fs is missing. */
int disk_check_tools(struct error *err);
