/* Starts a VM for a spec: by a cold boot, which only ever makes a boot snapshot, or by a restore.
 */
#pragma once

#include "agent/agent_conn.h"
#include "store/manifest.h"
#include "store/store.h"
#include "vm/capture.h"
#include "vm/spec.h"
#include "vm/vm.h"

/* Boots the profile's kernel and image on a manifest's disk, or a new one, and captures that. */
struct capture *boot_cold(struct store *store, const struct spec *spec,
                          const struct manifest *stage, struct error *err);

/* Runs commands that do nothing, so that what the next one needs is in the guest's caches. */
void boot_warm_up(struct agent_conn *agent, const struct spec *spec);

/* The same for bash, through which E2B's clients run every command. */
void boot_warm_up_shell(struct agent_conn *agent, const struct spec *spec);

/* Returns a descriptor for the profile's image, checked. */
int boot_open_image(struct store *store, const struct spec *spec, struct error *err);

/*
 * As vm_restore, on the spec's image and in a new folder among the sandboxes', for a VM that
 * outlives the daemon. `alarm` is that of struct vm_site.
 */
int boot_restore(struct store *store, struct vm *vm, const char *folder, const struct spec *spec,
                 struct capture *from, int alarm, struct error *err);
