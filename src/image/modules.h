/* A kernel's modules as a squashfs, which a guest mounts at /lib/modules/RELEASE. */
#pragma once

#include "base/error.h"

#define MODULES_IMAGE "modules.squashfs"

int modules_check_tools(struct error *err);

/* Creates MODULES_IMAGE in the empty folder `work`, from the kernel's folder. Blocks. */
int modules_pack(int kernel, int work, struct error *err);
