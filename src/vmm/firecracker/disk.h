/* Firecracker takes raw disks only, so each VM and each capture has a whole copy. */
#pragma once

#include "base/error.h"

/* Makes VMM_BASE_DISK in `to` from the layers in `from`. Returns it open for writing. */
int disk_flatten(int from, int to, struct error *err);

/* Says how disks are copied in this folder. */
const char *disk_method(int dir);
