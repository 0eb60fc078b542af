/*
 * Starts a VM for a spec: by a cold boot, which only ever makes a boot snapshot, or by a restore.
 * Every call blocks.
 */
#pragma once

#include "agent/agent_conn.h"
#include "store/manifest.h"
#include "store/store.h"
#include "vm/capture.h"
#include "vm/site.h"
#include "vm/spec.h"
#include "vm/vm.h"

/*
 * Boots the spec's kernel and image on the disk of `stage`, or on a new disk if `stage` is NULL.
 * Returns a capture of the booted guest, and destroys the VM.
 */
struct capture *boot_cold(struct store *store, const struct spec *spec,
                          const struct manifest *stage, struct error *err);

/*
 * Boots a VM on a copy-on-write branch of the disk that another VM has left in the folder `disk`.
 * Nothing of the image's has run on return. The VM has no network, and ends with the calling
 * thread.
 */
struct booted_vm {
    struct vm vm;
    struct scratch folder;
};
struct booted_vm *boot_left_disk(struct store *store, const struct spec *spec, int disk,
                                 struct error *err);
void booted_vm_free(struct booted_vm *booted);
DEFINE_CLEANUP(struct booted_vm *, booted_vm_free)

/* As boot_left_disk, on the disk that boot_cold takes. */
struct booted_vm *boot_stage(struct store *store, const struct spec *spec,
                             const struct manifest *stage, struct error *err);

/* Mounts the spec's volumes and folders in such a VM. Folders belong to `user`, or if NULL to root.
 */
int boot_mount(struct store *store, const struct spec *spec, const char *user, struct vm *vm,
               struct error *err);

/* As boot_cold, on the disk that boot_left_disk takes. */
struct capture *boot_cold_on_left_disk(struct store *store, const struct spec *spec, int disk,
                                       struct error *err);

/* Runs commands that do nothing, so that the next command finds the guest's caches warm. */
void boot_warm_up(struct agent_conn *agent, const struct spec *spec);

/* Warms the guest's caches for bash, through which E2B's clients run every command. */
void boot_warm_up_shell(struct agent_conn *agent, const struct spec *spec);

/*
 * As vm_restore, for a VM that outlives the daemon. The VM runs on the spec's image, in the new
 * folder RAMET_HOME/sandboxes/`folder`. `alarm` is as in struct vm_site.
 */
int boot_restore(struct store *store, struct vm *vm, const char *folder, const struct spec *spec,
                 struct capture *from, int alarm, struct error *err);

/* As vm_start_spare, for a later boot_restore. */
int boot_start_spare(struct store *store, struct vm *vm, const char *folder,
                     const struct spec *spec, struct error *err);
