/* The kernel's modules, which come on a disk of their own and are loaded on demand. */
#pragma once

#include "base/error.h"
#include "proto/protocol.h"

#include <stdbool.h>

/* Where the agent reads them, whatever the workload does to /lib/modules. */
#define MODULES_DIR RUNTIME_DIR "/modules"

/* Mounts the modules on MODULES_DIR. Sets errno on failure. */
int modules_mount(void);

/* At boot, mounts the modules and makes the helper "modprobe" the kernel's loader. What the
 * workload adds to /lib/modules is kept on `disk`. */
void modules_prepare(int disk);

/* Loads a module after those that it needs. Returns false if it is missing or fails. */
bool modules_load_by_name(const char *name);

/* The helper. The kernel's last argument is a module's name or an alias. */
int modules_load(char **argv, struct error *err);

struct modules_folders {
    char usual[128]; /* where programs look for this kernel's modules */
    char upper[128]; /* the folder on the disk that has the changes made there */
};

struct modules_folders modules_folders(void);
