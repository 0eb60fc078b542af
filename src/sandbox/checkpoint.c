#include "sandbox/checkpoint.h"

#include "artifacts/gc.h"
#include "base/lock.h"
#include "base/log.h"
#include "sandbox/capacity.h"
#include "sandbox/lifecycle.h"
#include "sandbox/states.h"
#include "vm/boot.h"
#include "vm/snapshot_io.h"

enum { WOKEN_TTL_MS = 300 * 1000 };

static char *purpose_of(const struct sandbox *sandbox)
{
    return g_strconcat("paused:", sandbox->record.id, NULL);
}

static struct manifest *write_state(struct supervisor *supervisor, const struct sandbox *sandbox,
                                    struct capture *capture, bool with_memory, uint64_t *added,
                                    struct error *err)
{
    struct manifest *manifest = snapshot_io_write(supervisor->artifacts->store, capture,
                                                  &sandbox->record.spec, with_memory, added, err);

    if (manifest) {
        manifest->source = g_strdup(sandbox->record.id);
        manifest->epoch = sandbox->record.epoch;
    }
    return manifest;
}

/* The caller holds `busy`, which keeps sandbox->record.manifest from changing. */
static struct manifest *paused_manifest(struct supervisor *supervisor,
                                        const struct sandbox *sandbox, struct error *err)
{
    g_autofree char *purpose = purpose_of(sandbox);

    return manifest_get(supervisor->artifacts->store, sandbox->record.manifest.hex, purpose, err);
}

static struct manifest *copy_paused(struct supervisor *supervisor, const struct sandbox *sandbox,
                                    bool with_memory, enum tolerance tolerance, struct error *err)
{
    AUTO(manifest_freep) struct manifest *manifest = paused_manifest(supervisor, sandbox, err);

    if (!manifest || states_refuse(supervisor, &sandbox->record.spec, manifest->memory.shared,
                                   tolerance, err) < 0)
        return NULL;
    if (!with_memory)
        manifest_drop_memory(manifest);
    return TAKE(manifest);
}

struct manifest *checkpoint_save(struct supervisor *supervisor, struct sandbox *sandbox,
                                 bool with_memory, enum tolerance tolerance, uint64_t *added,
                                 struct error *err)
{
    g_autoptr(GMutexLocker) busy = g_mutex_locker_new(&sandbox->busy);
    struct reservation copy;

    if (!with_memory)
        tolerance = TOLERATE_SHARED;
    if (sandbox_state(sandbox) == SANDBOX_PAUSED)
        return copy_paused(supervisor, sandbox, with_memory, tolerance, err);
    if (states_require_running(supervisor, sandbox, err) < 0 ||
        capacity_reserve_capture(supervisor, sandbox, &copy, err) < 0)
        return NULL;

    AUTO(capture_unrefp)
    struct capture *capture = states_capture(supervisor, sandbox, true, tolerance, err);
    reservation_release(&copy);
    if (states_resume_after_capture(supervisor, sandbox, capture, err) < 0 || !capture)
        return NULL;
    /* Hashing and storing come after: the sandbox runs on meanwhile. */
    g_clear_pointer(&busy, g_mutex_locker_free);
    return write_state(supervisor, sandbox, capture, with_memory, added, err);
}

static json_t *save_and_name(struct supervisor *supervisor, struct sandbox *sandbox,
                             const struct snapshot_request *request, struct error *err)
{
    STORE_LOCKED(supervisor->artifacts->store);
    uint64_t added = 0;
    AUTO(manifest_freep)
    struct manifest *manifest =
        checkpoint_save(supervisor, sandbox, request->with_memory, request->tolerance, &added, err);

    if (!manifest)
        return NULL;
    manifest->network = network_document(sandbox->network);
    return snapshots_commit(supervisor->artifacts, manifest, request, added, err);
}

json_t *checkpoint_snapshot(struct supervisor *supervisor, struct sandbox *sandbox,
                            const struct snapshot_request *request, struct error *err)
{
    if (snapshots_check_name(supervisor->artifacts, request, err) < 0)
        return NULL;

    json_t *description = save_and_name(supervisor, sandbox, request, err);
    if (!description) {
        error_wrap(err, "create snapshot '%s'", request->name);
        gc_collect_soon(supervisor->artifacts);
    }
    return description;
}

/*
 * Tells the cluster of a pause. A write that seems to fail may have come through, so the sandbox
 * must not run on after this call.
 */
static int announce_pause(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    if (!supervisor->ownership || states_persist(supervisor, sandbox, true, err) == 0)
        return 0;
    return error_set(err, err->kind, "%s; it is paused, but only this node knows so far",
                     err->message);
}

/* The workload stays frozen throughout, or what it did after the capture would be done twice. */
static int pause_locked(struct supervisor *supervisor, struct sandbox *sandbox, bool with_memory,
                        struct error *err)
{
    STORE_LOCKED(supervisor->artifacts->store);
    LOCKED(&sandbox->busy);
    g_autofree char *purpose = purpose_of(sandbox);
    uint64_t added = 0;
    struct reservation copy;
    struct digest id;

    if (sandbox_state(sandbox) == SANDBOX_PAUSED)
        return error_set(err, ERROR_CONFLICT, "it is already paused");
    if (sandbox->record.ephemeral)
        return error_set(err, ERROR_INVALID, "it ends with the client that started it");
    if (states_require_running(supervisor, sandbox, err) < 0 ||
        capacity_reserve_capture(supervisor, sandbox, &copy, err) < 0)
        return -1;

    /*
     * Shared state is tolerated, since a paused sandbox resumes only once. A later snapshot of the
     * paused sandbox is checked against the report in the manifest.
     */
    AUTO(capture_unrefp)
    struct capture *capture = states_capture(supervisor, sandbox, true, TOLERATE_SHARED, err);
    reservation_release(&copy);
    AUTO(manifest_freep)
    struct manifest *manifest =
        capture ? write_state(supervisor, sandbox, capture, with_memory, &added, err) : NULL;
    if (manifest &&
        snapshot_io_commit(supervisor->artifacts->store, manifest, purpose, true, &id, err) == 0 &&
        store_publish(supervisor->artifacts->store, id.hex, err) == 0 &&
        states_enter_paused(supervisor, sandbox, &id, with_memory, err) == 0)
        return announce_pause(supervisor, sandbox, err);
    if (states_resume_after_capture(supervisor, sandbox, NULL, err) == 0)
        error_set(err, err->kind, "%s; it runs on", err->message);
    return -1;
}

int checkpoint_pause(struct supervisor *supervisor, struct sandbox *sandbox, bool with_memory,
                     struct error *err)
{
    if (pause_locked(supervisor, sandbox, with_memory, err) == 0)
        return 0;
    gc_collect_soon(supervisor->artifacts);
    return error_wrap(err, "pause sandbox %s", sandbox->record.id);
}

static int restart(struct supervisor *supervisor, struct sandbox *sandbox,
                   const struct manifest *manifest, bool boot_disk, struct error *err)
{
    const struct machine *saved = &sandbox->record.spec.machine;
    bool resumes = manifest_has_memory(manifest) && !boot_disk;
    struct machine usable;

    if (machine_choose(saved->ops->name, accel_name(saved->accel), saved->cpus, &usable, err) < 0 ||
        snapshot_io_check_disk(supervisor->artifacts->store, manifest, false, err) < 0)
        return -1;

    /* The caches are bypassed, since no other sandbox will start from this state. */
    AUTO(capture_unrefp)
    struct capture *capture =
        resumes ? snapshot_io_load(supervisor->artifacts->store, manifest, err)
                : boot_cold(supervisor->artifacts->store, &sandbox->record.spec, manifest, err);
    states_remove_folder(supervisor, sandbox); /* of an earlier attempt */
    return capture ? states_enter_running(supervisor, sandbox, capture,
                                          resumes ? ENTER_RESUMED : ENTER_REBOOTED, err)
                   : -1;
}

/* Tells the cluster how a resume ended. So far it has seen at most the write of begin_resume. */
static void announce_outcome(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error err;

    if (supervisor->ownership && states_persist(supervisor, sandbox, true, &err) < 0)
        log_warn("record sandbox %s: %s", sandbox->record.id, err.message);
}

int checkpoint_resume(struct supervisor *supervisor, struct sandbox *sandbox, bool boot_disk,
                      struct error *err)
{
    STORE_LOCKED(supervisor->artifacts->store);
    LOCKED(&sandbox->busy);

    if (sandbox_state(sandbox) != SANDBOX_PAUSED)
        return states_require_running(supervisor, sandbox, err);

    AUTO(manifest_freep) struct manifest *manifest = paused_manifest(supervisor, sandbox, err);
    if (manifest && capacity_reserve_resume(supervisor, sandbox,
                                            boot_disk || !manifest_has_memory(manifest), err) < 0)
        return -1;
    bool resumed = manifest && restart(supervisor, sandbox, manifest, boot_disk, err) == 0;
    announce_outcome(supervisor, sandbox);
    if (resumed) {
        supervisor->artifacts->store->has_garbage = true;
        return 1;
    }
    capacity_release(sandbox);
    if (sandbox_is_removed(sandbox))
        return states_require_running(supervisor, sandbox, err);

    g_autofree char *command = g_strdup_printf("ramet resume %s --boot-disk", sandbox->record.id);
    error_wrap(err, "sandbox %s stays paused", sandbox->record.id);
    return boot_disk ? -1 : snapshots_refuse_memory(supervisor->artifacts, manifest, command, err);
}

/*
 * Whether the sandbox is paused with its memory. Waits for a pause that is under way, so that a
 * request which arrives during the pause wakes the sandbox again.
 */
static bool is_paused_with_memory(struct sandbox *sandbox)
{
    LOCKED(&sandbox->busy);
    return sandbox_state(sandbox) == SANDBOX_PAUSED && !sandbox->record.paused_disk_only;
}

int checkpoint_wake(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    if (!sandbox->record.policy.auto_resume || !is_paused_with_memory(sandbox))
        return 0;

    int resumed = checkpoint_resume(supervisor, sandbox, false, err);
    return resumed > 0 ? lifecycle_set_ttl(supervisor, sandbox, WOKEN_TTL_MS, true, err) : resumed;
}
