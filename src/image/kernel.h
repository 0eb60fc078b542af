/*
 * Unpacks a kernel into the store's layout: a folder with "vmlinux" and a flat folder "modules".
 * Each module is stored under its name as it came, compressed or not. The lists of the built-in
 * modules are in that folder too, but do not count for the kernel's digest.
 */
#pragma once

#include "base/digest.h"

#include <glib.h>
#include <stdbool.h>

#define KERNEL_ELF "vmlinux"
#define KERNEL_MODULES "modules"

/* Whether a file of this name lists the built-in modules. */
bool kernel_is_module_list(const char *name);

struct kernel_facts {
    struct digest digest; /* Covers the kernel and its modules. */
    char *release;
    GBytes *config; /* NULL if no configuration was found. */
    bool has_pvh_entry;
};

void kernel_facts_clear(struct kernel_facts *facts);

/* Whether a configuration sets `option`, such as "CONFIG_VMGENID", to y or m. */
bool kernel_config_enables(GBytes *config, const char *option);

/*
 * Unpacks the file `name` in `dir`, which is a .deb, a bzImage or a vmlinux, into the empty folder
 * `out`. `modules` is a folder to search for modules, or -1. Does not check that the kernel is fit
 * for admission.
 */
int kernel_unpack(int dir, const char *name, int modules, int out, struct kernel_facts *facts,
                  struct error *err);
