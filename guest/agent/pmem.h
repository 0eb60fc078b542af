/* The read-only devices that the guest maps from the host's page cache. */
#pragma once

#include "base/error.h"

#define PMEM_IMAGE_DEVICE "/dev/pmem0"

/* In the initramfs, loads the drivers, if there are any devices. */
int pmem_prepare(struct error *err);

/* The number of the last device, as in its name, or -1 if there is none. */
int pmem_last(void);
