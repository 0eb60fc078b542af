/* The guest's boot, from the initramfs to a working system on the image. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Mounts the kernel's own filesystems and loads the modules that the initramfs holds. */
int boot_load_drivers(struct error *err);

/* Whether the kernel's command line says that the host connects over vsock. */
bool boot_uses_vsock(void);

/* For kernel admission: prints each feature that ramet needs and the kernel lacks. */
void boot_report_admission(void);

/*
 * Switches the root to an overlay of the image and the private disk. Then prepares the mounts, the
 * network, the cgroups and the identity files.
 */
int boot_enter_root(struct error *err);

/*
 * Blocks for up to 30 s until a file matches the glob `pattern`, and writes its name to `path`.
 * Unless `content` is NULL, the file must also contain exactly that text.
 */
int boot_await_file(const char *pattern, const char *content, char *path, size_t size,
                    struct error *err);
