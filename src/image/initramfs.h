/* Builds the initramfs: the agent as /init, and the kernel modules that the agent needs. */
#pragma once

#include "base/error.h"

/*
 * Returns the initramfs as an anonymous file. `kernel` is a folder in the layout that kernel.h
 * describes. `drivers` is a NULL-terminated list of extra modules.
 */
int initramfs_build(int kernel, const char *const *drivers, struct error *err);
