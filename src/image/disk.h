/* The private disk that takes a guest's writes. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Creates `name` in `dir` as a sparse file with an empty ext4 filesystem. */
int disk_format(int dir, const char *name, uint64_t size, struct error *err);

int disk_check_tools(struct error *err);
