/* From the initramfs to a working system on the image. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Mounts the kernel's own filesystems and loads the modules that the initramfs holds. */
int boot_load_drivers(struct error *err);

/* Whether the kernel's command line says that the host connects over vsock. */
bool boot_uses_vsock(void);

/* Names on the console each kernel feature that ramet needs and cannot find. */
void boot_report_admission(void);

/* Makes the overlay of the image and the private disk the root, and furnishes it. */
int boot_enter_root(struct error *err);

/* Waits for a file that matches `pattern` and, unless that is NULL, holds `content`. */
int boot_await_file(const char *pattern, const char *content, char *path, size_t size,
                    struct error *err);
