/* Parsers for kernel images and modules. They do no I/O. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>

/* Returns the ELF kernel from a bzImage, or from a vmlinux that may be compressed. */
GBytes *kernel_file_to_elf(GBytes *file, struct error *err);

/* These three take the result of kernel_file_to_elf. */
bool kernel_file_has_pvh_entry(GBytes *elf);
char *kernel_file_release(GBytes *elf);  /* NULL if the kernel has no version banner. */
GBytes *kernel_file_config(GBytes *elf); /* NULL without CONFIG_IKCONFIG. */

/*
 * Returns the names of the modules that an uncompressed module depends on, separated by commas.
 * Free with g_free.
 */
char *kernel_module_depends(GBytes *module, struct error *err);
