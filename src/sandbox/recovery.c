#include "sandbox/recovery.h"

#include "base/lock.h"
#include "sandbox/capacity.h"
#include "sandbox/start.h"
#include "sandbox/states.h"
#include "vm/snapshot_io.h"
#include "vmm/layers.h"

/* Returns the sandbox's folder, if it contains a disk on which the sandbox has run. */
static int open_disk(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };
    AUTO(closep)
    int dir = dir_open(supervisor->artifacts->home->sandboxes, sandbox->record.id, err);
    struct layers layers;

    sandbox_copy_record(sandbox, &record);
    if (sandbox_record_has_run(&record) && dir >= 0 && layers_scan(&layers, dir, err) == 0)
        return take_fd(&dir);
    return error_set(err, ERROR_NOT_RUNNING, "sandbox %s has failed, and %s: %s", record.id,
                     sandbox_record_has_run(&record) ? "its disk is not on this host"
                                                     : "has no disk to recover",
                     record.reason);
}

bool recovery_has_disk(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error ignored;
    AUTO(closep)
    int disk =
        sandbox_state(sandbox) == SANDBOX_FAILED ? open_disk(supervisor, sandbox, &ignored) : -1;

    return disk >= 0;
}

static int boot_from(struct supervisor *supervisor, struct sandbox *sandbox, int disk,
                     struct error *err)
{
    if (capacity_reserve_resume(supervisor, sandbox, true, err) < 0)
        return -1;

    AUTO(capture_unrefp)
    struct capture *capture =
        boot_cold_on_left_disk(supervisor->artifacts->store, &sandbox->record.spec, disk, err);
    int result = capture ? start_sandbox(supervisor, sandbox, capture, ENTER_REBOOTED, err) : -1;
    capacity_release(sandbox);
    return result;
}

void recovery_reboot(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error err;
    AUTO(closep) int disk = open_disk(supervisor, sandbox, &err);

    if (disk >= 0 && boot_from(supervisor, sandbox, disk, &err) == 0)
        return;
    error_wrap(&err, "the guest rebooted, and could not be booted again");
    states_enter_failed(supervisor, sandbox, &err);
}

int recovery_boot(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    AUTO(closep) int disk = open_disk(supervisor, sandbox, err);

    if (disk < 0)
        return -1;
    if (boot_from(supervisor, sandbox, disk, err) < 0)
        return error_wrap(err, "sandbox %s stays failed, and keeps its disk", sandbox->record.id);
    return 0;
}

struct capture *recovery_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                                 struct error *err)
{
    const struct spec *spec = &sandbox->record.spec;
    AUTO(closep) int disk = open_disk(supervisor, sandbox, err);
    AUTO(capture_unrefp)
    struct capture *capture = disk < 0 ? NULL : capture_new(&spec->machine, err);

    if (!capture ||
        scratch_create(&capture->layers, supervisor->artifacts->home->scratch, err) < 0 ||
        layers_salvage(disk, spec->disk_bytes, capture->layers.fd, err) < 0)
        return NULL;
    return TAKE(capture);
}

struct disk_reader *recovery_open_reader(struct supervisor *supervisor, struct sandbox *sandbox,
                                         struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    LOCKED(&sandbox->busy);
    AUTO(disk_reader_freep) struct disk_reader *reader = g_new0(struct disk_reader, 1);

    if (sandbox_state(sandbox) != SANDBOX_FAILED) {
        error_set(err, ERROR_UNAVAILABLE, "sandbox %s was booted or removed meanwhile; try again",
                  sandbox->record.id);
        return NULL;
    }

    AUTO(closep) int disk = open_disk(supervisor, sandbox, err);
    if (disk < 0 || capacity_reserve_reader(supervisor, sandbox, &reader->reservation, err) < 0)
        return NULL;
    reader->booted = boot_left_disk(supervisor->artifacts->store, &sandbox->record.spec, disk, err);
    if (!reader->booted) {
        error_wrap(err, "read the disk of the failed sandbox %s", sandbox->record.id);
        return NULL;
    }
    return TAKE(reader);
}

/* The caller holds `busy`, and has a store scope. */
static struct manifest *paused_disk(struct supervisor *supervisor, struct sandbox *sandbox,
                                    struct error *err)
{
    if (sandbox_state(sandbox) != SANDBOX_PAUSED) {
        error_set(err, ERROR_UNAVAILABLE, "sandbox %s was resumed or removed meanwhile; try again",
                  sandbox->record.id);
        return NULL;
    }

    AUTO(manifest_freep)
    struct manifest *manifest = states_paused_manifest(supervisor, sandbox, err);
    if (manifest && sandbox->record.paused_unfrozen && manifest_has_memory(manifest)) {
        error_set(err, ERROR_CONFLICT,
                  "it was paused before it could sync its disk; resume it first");
        return NULL;
    }
    return TAKE(manifest);
}

/* Takes `manifest`, which may be NULL. */
static struct disk_reader *boot_paused(struct supervisor *supervisor, struct sandbox *sandbox,
                                       struct manifest *manifest, struct error *err)
{
    struct store *store = supervisor->artifacts->store;
    AUTO(manifest_freep) struct manifest *disk = manifest;
    AUTO(disk_reader_freep) struct disk_reader *reader = g_new0(struct disk_reader, 1);

    if (!disk || capacity_reserve_reader(supervisor, sandbox, &reader->reservation, err) < 0 ||
        snapshot_io_check_disk(store, disk, false, err) < 0)
        return NULL;
    reader->booted = boot_stage(store, &sandbox->record.spec, disk, err);
    return reader->booted ? TAKE(reader) : NULL;
}

struct disk_reader *recovery_open_paused_locked(struct supervisor *supervisor,
                                                struct sandbox *sandbox, struct error *err)
{
    return boot_paused(supervisor, sandbox, paused_disk(supervisor, sandbox, err), err);
}

struct disk_reader *recovery_open_paused(struct supervisor *supervisor, struct sandbox *sandbox,
                                         struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);

    g_mutex_lock(&sandbox->busy);
    struct manifest *manifest = paused_disk(supervisor, sandbox, err);
    g_mutex_unlock(&sandbox->busy);
    return boot_paused(supervisor, sandbox, manifest, err);
}

void disk_reader_free(struct disk_reader *reader)
{
    g_clear_pointer(&reader->booted, booted_vm_free);
    reservation_release(&reader->reservation);
    g_free(reader);
}
