/* The cold boot. It only ever makes a boot snapshot, from which sandboxes are restored. */
#pragma once

#include "sandbox/capture.h"
#include "sandbox/link.h"
#include "sandbox/profile.h"
#include "store/store.h"

/* Boots the profile's kernel and image on a manifest's disk, or a new one, and captures that. */
struct capture *boot_cold(struct store *store, const struct profile *profile, const json_t *stage,
                          struct error *err);

/* Runs commands that do nothing, so that what the next one needs is in the guest's caches. */
void boot_warm_up(struct link *link, const struct profile *profile);

/* The same for bash, through which E2B's clients run every command. */
void boot_warm_up_shell(struct link *link, const struct profile *profile);

/* Returns a descriptor for the profile's image, checked. */
int boot_open_image(struct store *store, const struct profile *profile, struct error *err);
