/*
 * An overlay cannot have its upper layer on another overlay, as the guest's root is. So the folders
 * in which container engines keep their layers are mounted straight from the private disk.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Call at boot, in the new root. `disk` is the disk's top folder. A failure is only logged. */
void engine_storage_mount(int disk);

/* The length of the path of such a folder, if `path` is that folder or lies in it. Otherwise 0. */
size_t engine_storage_prefix(const char *path);

/* Whether engine_storage_mount creates this folder if it is missing. */
bool engine_storage_makes(const char *path);
