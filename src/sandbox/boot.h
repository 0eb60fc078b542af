/* The cold boot. It only ever makes a boot snapshot, from which sandboxes are restored. */
#pragma once

#include "sandbox/capture.h"
#include "sandbox/profile.h"
#include "store/home.h"

/* Boots the profile's kernel and image on a new disk, and captures that. Takes seconds. */
struct capture *boot_cold(const struct home *home, const struct profile *profile,
                          struct error *err);

/* Returns a descriptor for the profile's image. */
int boot_open_image(const struct home *home, const struct profile *profile, struct error *err);
