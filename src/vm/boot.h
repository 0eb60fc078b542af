/*
 * Starts a VM for a spec: by a cold boot, which only ever makes a boot snapshot, or by a restore.
 * Every call blocks.
 */
#pragma once

#include "agent/agent_conn.h"
#include "store/manifest.h"
#include "store/store.h"
#include "vm/capture.h"
#include "vm/spec.h"
#include "vm/vm.h"

/*
 * Boots the spec's kernel and image on the disk of `stage`, or on a new disk if `stage` is NULL.
 * Returns a capture of the booted guest, and destroys the VM.
 */
struct capture *boot_cold(struct store *store, const struct spec *spec,
                          const struct manifest *stage, struct error *err);

/* Runs commands that do nothing, so that the next command finds the guest's caches warm. */
void boot_warm_up(struct agent_conn *agent, const struct spec *spec);

/* Warms the guest's caches for bash, through which E2B's clients run every command. */
void boot_warm_up_shell(struct agent_conn *agent, const struct spec *spec);

/* Checks the spec's image, and returns a descriptor for it. */
int boot_open_image(struct store *store, const struct spec *spec, struct error *err);

/*
 * As vm_restore, for a VM that outlives the daemon. The VM runs on the spec's image, in the new
 * folder RAMET_HOME/sandboxes/`folder`. `alarm` is as in struct vm_site.
 */
int boot_restore(struct store *store, struct vm *vm, const char *folder, const struct spec *spec,
                 struct capture *from, int alarm, struct error *err);
