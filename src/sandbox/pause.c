/* A sandbox's own state in the store: saving it for a snapshot, pausing, and resuming. */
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
    return g_strconcat("paused:", sandbox->id, NULL);
}

static struct manifest *write_state(struct host *host, const struct sandbox *sandbox,
                                    struct capture *capture, bool with_memory, uint64_t *added,
                                    struct error *err)
{
    struct manifest *manifest =
        snapshot_io_write(host->store, capture, &sandbox->spec, with_memory, added, err);

    if (manifest) {
        manifest->source = g_strdup(sandbox->id);
        manifest->epoch = sandbox->epoch;
    }
    return manifest;
}

/* The caller holds `busy`, which keeps sandbox->manifest from changing. */
static struct manifest *paused_manifest(struct host *host, const struct sandbox *sandbox,
                                        struct error *err)
{
    g_autofree char *purpose = purpose_of(sandbox);

    return manifest_get(host->store, sandbox->manifest.hex, purpose, err);
}

static struct manifest *copy_paused(struct host *host, const struct sandbox *sandbox,
                                    bool with_memory, enum tolerance tolerance, struct error *err)
{

    AUTO(manifest_freep) struct manifest *manifest = paused_manifest(host, sandbox, err);

    if (!manifest ||
        states_refuse(host, &sandbox->spec, manifest->memory.shared, tolerance, err) < 0)
        return NULL;
    if (!with_memory)
        manifest_drop_memory(manifest);
    return TAKE(manifest);
}

struct manifest *lifecycle_save(struct host *host, struct sandbox *sandbox, bool with_memory,
                                enum tolerance tolerance, uint64_t *added, struct error *err)
{
    g_autoptr(GMutexLocker) busy = g_mutex_locker_new(&sandbox->busy);
    struct reservation copy;

    if (!with_memory)
        tolerance = TOLERATE_SHARED;
    if (sandbox_state(sandbox) == SANDBOX_PAUSED && !sandbox_is_removed(sandbox))
        return copy_paused(host, sandbox, with_memory, tolerance, err);
    if (states_require_running(host, sandbox, err) < 0 ||
        capacity_reserve_capture(host, sandbox, &copy, err) < 0)
        return NULL;

    AUTO(capture_unrefp)
    struct capture *capture = states_capture(host, sandbox, true, tolerance, err);
    reservation_release(&copy);
    if (states_resume_after_capture(host, sandbox, capture, err) < 0 || !capture)
        return NULL;
    /* Hashing and storing come after: the sandbox runs on meanwhile. */
    g_clear_pointer(&busy, g_mutex_locker_free);
    return write_state(host, sandbox, capture, with_memory, added, err);
}

/* A write that seems to fail may have come through, so the sandbox cannot run on after this. */
static int announce_pause(struct host *host, struct sandbox *sandbox, struct error *err)
{
    if (!host->custodian || states_persist(host, sandbox, true, err) == 0)
        return 0;
    return error_set(err, err->kind, "%s; it is paused, but only this node knows so far",
                     err->message);
}

/* The workload stays frozen throughout, or what it did after the capture would be done twice. */
static int pause_held(struct host *host, struct sandbox *sandbox, bool with_memory,
                      struct error *err)
{
    STORE_LOCKED(host->store);
    LOCKED(&sandbox->busy);
    g_autofree char *purpose = purpose_of(sandbox);
    uint64_t added = 0;
    struct reservation copy;
    struct digest id;

    if (sandbox_state(sandbox) == SANDBOX_PAUSED && !sandbox_is_removed(sandbox))
        return error_set(err, ERROR_CONFLICT, "it is already paused");
    if (sandbox->bound)
        return error_set(err, ERROR_INVALID, "it ends with the client that started it");
    if (states_require_running(host, sandbox, err) < 0 ||
        capacity_reserve_capture(host, sandbox, &copy, err) < 0)
        return -1;

    /* This memory is resumed once. A snapshot of it is judged by the report in its manifest. */
    AUTO(capture_unrefp)
    struct capture *capture = states_capture(host, sandbox, true, TOLERATE_SHARED, err);
    reservation_release(&copy);
    AUTO(manifest_freep)
    struct manifest *manifest =
        capture ? write_state(host, sandbox, capture, with_memory, &added, err) : NULL;
    if (manifest && snapshot_io_commit(host->store, manifest, purpose, true, &id, err) == 0 &&
        store_publish(host->store, id.hex, err) == 0 &&
        states_enter_paused(host, sandbox, id.hex, with_memory, err) == 0)
        return announce_pause(host, sandbox, err);
    if (states_resume_after_capture(host, sandbox, NULL, err) == 0)
        error_set(err, err->kind, "%s; it runs on", err->message);
    return -1;
}

int lifecycle_pause(struct host *host, struct sandbox *sandbox, bool with_memory, struct error *err)
{
    if (pause_held(host, sandbox, with_memory, err) == 0)
        return 0;
    gc_collect_soon(host);
    return error_wrap(err, "pause sandbox %s", sandbox->id);
}

static int restart(struct host *host, struct sandbox *sandbox, const struct manifest *manifest,
                   bool boot_disk, struct error *err)
{
    const struct machine *saved = &sandbox->spec.machine;
    bool resumes = manifest_has_memory(manifest) && !boot_disk;
    struct machine usable;

    if (machine_choose(saved->ops->name, accel_name(saved->accel), saved->cpus, &usable, err) < 0 ||
        snapshot_io_check_disk(host->store, manifest, false, err) < 0)
        return -1;

    /* Past the caches: nothing else will ever be started from this. */
    AUTO(capture_unrefp)
    struct capture *capture = resumes ? snapshot_io_load(host->store, manifest, err)
                                      : boot_cold(host->store, &sandbox->spec, manifest, err);
    states_remove_folder(host, sandbox); /* of an earlier attempt */
    return capture ? states_enter_running(host, sandbox, capture,
                                          resumes ? ENTER_RESUMED : ENTER_REBOOTED, err)
                   : -1;
}

/* After a resume, for better or worse: the cluster has only seen its claim, if that. */
static void announce_outcome(struct host *host, struct sandbox *sandbox)
{
    struct error err;

    if (host->custodian && states_persist(host, sandbox, true, &err) < 0)
        log_warn("record sandbox %s: %s", sandbox->id, err.message);
}

int lifecycle_resume(struct host *host, struct sandbox *sandbox, bool boot_disk, struct error *err)
{
    STORE_LOCKED(host->store);
    LOCKED(&sandbox->busy);

    if (sandbox_state(sandbox) != SANDBOX_PAUSED || sandbox_is_removed(sandbox))
        return states_require_running(host, sandbox, err);

    AUTO(manifest_freep) struct manifest *manifest = paused_manifest(host, sandbox, err);
    if (manifest &&
        capacity_admit_paused(host, sandbox, boot_disk || !manifest_has_memory(manifest), err) < 0)
        return -1;
    bool resumed = manifest && restart(host, sandbox, manifest, boot_disk, err) == 0;
    announce_outcome(host, sandbox);
    if (resumed) {
        host->has_garbage = true;
        return 1;
    }
    capacity_settle(sandbox);
    if (sandbox_is_removed(sandbox))
        return states_require_running(host, sandbox, err);

    g_autofree char *command = g_strdup_printf("ramet resume %s --boot-disk", sandbox->id);
    error_wrap(err, "sandbox %s stays paused", sandbox->id);
    return boot_disk ? -1 : origin_refuse(host, manifest, command, err);
}

/* Waits for a pause that is under way, so that a request which meets one wakes the sandbox again.
 */
static bool is_asleep(struct sandbox *sandbox)
{
    LOCKED(&sandbox->busy);
    return sandbox_state(sandbox) == SANDBOX_PAUSED && !sandbox->paused_disk_only;
}

int lifecycle_wake(struct host *host, struct sandbox *sandbox, struct error *err)
{
    if (!sandbox->policy.auto_resume || !is_asleep(sandbox))
        return 0;

    int resumed = lifecycle_resume(host, sandbox, false, err);
    return resumed > 0 ? lifecycle_set_ttl(host, sandbox, WOKEN_TTL_MS, true, err) : resumed;
}
