/* The read-only devices that the guest maps from the host's page cache. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

#define PMEM_IMAGE_DEVICE "/dev/pmem0"

/* Whether the image is a layered one, and so lies on PMEM_IMAGE_DEVICE. */
bool pmem_has_image(void);

/* In the initramfs, loads the drivers and waits for the devices, if there are any. */
int pmem_prepare(struct error *err);

/* The number of the last device, as in its name, or -1 if there is none. */
int pmem_last(void);
