/*
 * A kernel in the store's layout: a folder with "vmlinux" and a flat "modules" folder that holds
 * each module as it came, compressed or not, under its name. All modules are kept, so that a
 * later ramet finds the drivers that it needs.
 */
#pragma once

#include "base/digest.h"

#include <glib.h>

#define KERNEL_ELF "vmlinux"
#define KERNEL_MODULES "modules"

struct kernel_facts {
    struct digest digest; /* of the kernel and its modules */
    char *release;
    GBytes *config; /* NULL if none came with it */
    bool has_pvh_entry;
};

void kernel_facts_clear(struct kernel_facts *facts);

/*
 * Unpacks `name` in `dir`, a .deb, a bzImage or a vmlinux, into the empty folder `out`.
 * `modules` is a folder to search for modules, or -1. Judges nothing.
 */
int kernel_unpack(int dir, const char *name, int modules, int out, struct kernel_facts *facts,
                  struct error *err);
