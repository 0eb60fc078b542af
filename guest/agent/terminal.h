/* Pseudo-terminals for commands. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Returns the master, which does not block. `slave` is the caller's to close, after a failure too.
 */
int terminal_open(uint32_t columns, uint32_t rows, int *slave, struct error *err);
int terminal_resize(int master, uint32_t columns, uint32_t rows, struct error *err);
