/* The initramfs: the agent as /init, and the modules that it needs from one kernel. */
#pragma once

#include "base/error.h"

/*
 * `kernel` is a folder in the layout of kernel.h, and `drivers` names more modules, up to a NULL.
 * Returns the descriptor of an anonymous file.
 */
int initramfs_build(int kernel, const char *const *drivers, struct error *err);
