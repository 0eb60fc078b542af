/* Parsers for kernel images, kernel configurations and modules. They do no I/O. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>

#define KERNEL_MAX_BYTES ((size_t)1 << 30)

/* The whole ELF kernel, from a bzImage or from a vmlinux, compressed or not. */
GBytes *kernel_file_to_elf(GBytes *file, struct error *err);

/* These take that ELF. */
bool kernel_file_has_pvh_entry(GBytes *elf);
char *kernel_file_release(GBytes *elf);  /* NULL if it has no banner */
GBytes *kernel_file_config(GBytes *elf); /* NULL without CONFIG_IKCONFIG */

/* Whether a configuration sets `option`, such as "CONFIG_VMGENID", to y or m. */
bool kernel_config_enables(GBytes *config, const char *option);

/* The names of the modules that an uncompressed module needs. */
char **kernel_module_depends(GBytes *module, struct error *err);
