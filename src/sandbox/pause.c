#include "sandbox/pause.h"

#include "artifacts/gc.h"
#include "artifacts/snapshots.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/capacity.h"
#include "sandbox/change.h"
#include "sandbox/folder.h"
#include "sandbox/freeze.h"
#include "sandbox/lifecycle.h"
#include "sandbox/recovery.h"
#include "sandbox/start.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"
#include "vm/snapshot_io.h"

enum { WOKEN_TTL_MS = 300 * 1000 };

struct manifest *pause_copy(struct supervisor *supervisor, const struct sandbox *sandbox,
                            bool with_memory, enum tolerance tolerance, struct error *err)
{
    AUTO(manifest_freep)
    struct manifest *manifest = states_paused_manifest(supervisor, sandbox, err);

    if (with_memory && sandbox->record.paused_unfrozen) {
        error_set(
            err, ERROR_FORK_UNSAFE,
            "its guest did not freeze when it was paused, so copies of its memory would share "
            "their random state; resume it first, or take only its disk");
        return NULL;
    }
    if (with_memory && sandbox->record.paused_without_hooks && tolerance != TOLERATE_SHARED) {
        error_set(err, ERROR_FORK_UNSAFE,
                  "it was paused by force, and its before-capture hooks did not run; resume it "
                  "first, or accept that with --allow-shared");
        return NULL;
    }
    if (!manifest || states_refuse(supervisor, &sandbox->record.spec, manifest->memory.shared,
                                   tolerance, err) < 0)
        return NULL;
    if (!with_memory)
        manifest_drop_memory(manifest);
    return TAKE(manifest);
}

/* A load checks the disk itself, beside the memory, so `manifest` is NULL before a load. */
static int check_usable(struct supervisor *supervisor, const struct sandbox *sandbox,
                        const struct manifest *manifest, struct error *err)
{
    const struct machine *saved = &sandbox->record.spec.machine;
    struct machine usable;

    if (machine_choose(saved->ops->name, accel_name(saved->accel), saved->cpus, &usable, err) < 0)
        return -1;
    return manifest ? snapshot_io_check_disk(supervisor->artifacts->store, manifest, false, err)
                    : 0;
}

struct capture *pause_capture(struct supervisor *supervisor, const struct sandbox *sandbox,
                              enum tolerance tolerance, struct error *err)
{
    struct artifacts *artifacts = supervisor->artifacts;
    bool with_memory = !sandbox->record.paused_disk_only;
    AUTO(reservation_release) struct reservation boot = { 0 };
    AUTO(manifest_freep)
    struct manifest *manifest = pause_copy(supervisor, sandbox, with_memory, tolerance, err);

    if (!manifest || check_usable(supervisor, sandbox, with_memory ? NULL : manifest, err) < 0)
        return NULL;
    if (with_memory)
        return memory_cache_get(artifacts->memory_cache, sandbox->record.manifest.hex,
                                manifest->purpose, err);
    if (capacity_reserve_boot(supervisor, sandbox, &boot, err) < 0)
        return NULL;
    return boot_cold(artifacts->store, &sandbox->record.spec, manifest, err);
}

static int store_and_enter(struct supervisor *supervisor, struct sandbox *sandbox,
                           struct capture *capture, struct paused_state *state,
                           struct key_claim **claim, struct error *err)
{
    struct store *store = supervisor->artifacts->store;
    g_autofree char *purpose = states_paused_purpose(sandbox);
    uint64_t added = 0;
    AUTO(manifest_freep)
    struct manifest *manifest =
        freeze_write(supervisor, sandbox, capture, state->with_memory, &added, err);
    const char *tenant = sandbox->record.tenant;
    AUTO_JSON *stored = state->stored =
        manifest && tenant ? key_quota_measure(store, manifest, err) : NULL;

    if (!manifest || (tenant && !stored) ||
        (state->within_quota &&
         key_quota_claim_storage(supervisor->artifacts, tenant, stored, claim, err) < 0) ||
        snapshot_io_commit(store, manifest, purpose, true, &state->manifest, err) < 0 ||
        store_publish(store, state->manifest.hex, err) < 0)
        return -1;
    state->memory_bytes = manifest->memory.used_bytes;
    return states_enter_paused(supervisor, sandbox, state, err);
}

/*
 * Tells the cluster of a pause. A write that seems to fail may have come through, so the sandbox
 * must not run on after this call.
 */
static int announce_pause(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    if (!supervisor->ownership || change_store_present(supervisor, sandbox, err) == 0)
        return 0;
    return error_set(err, err->kind, "%s; it is paused, but only this node knows so far",
                     err->message);
}

/*
 * The workload stays frozen throughout, or what it did after the capture would be done twice. The
 * state is read from the halted VM, so a pause needs no memory of its own. Shared state is
 * tolerated, since a paused sandbox resumes only once. A later snapshot of the paused sandbox is
 * checked against the report in the manifest.
 */
static int halt_and_store(struct supervisor *supervisor, struct sandbox *sandbox,
                          struct quiesce quiesce, struct paused_state state, struct error *err)
{
    if (states_require_vm(supervisor, sandbox, err) < 0)
        return -1;

    struct halt halt = freeze_and_halt(supervisor, sandbox, quiesce, err);
    state.unfrozen = !halt.frozen;
    state.without_hooks = !halt.hooks_ran;
    /* A guest that did not freeze has not synced either, so its memory has some of its files. */
    state.with_memory = state.with_memory || !halt.frozen;

    AUTO(key_claim_unrefp)
    struct key_claim *claim = NULL; /* until the cluster knows of the pause */
    int stored =
        halt.capture ? store_and_enter(supervisor, sandbox, halt.capture, &state, &claim, err) : -1;
    g_clear_pointer(&halt.capture, capture_unref);
    if (stored == 0)
        return announce_pause(supervisor, sandbox, err);
    if (freeze_undo_halt(supervisor, sandbox, &halt, err) == 0 &&
        suspend_check(sandbox, &(struct error){ 0 }) == 0)
        error_set(err, err->kind, "%s; it runs on", err->message);
    return -1;
}

static int explain_failure(struct supervisor *supervisor, const struct sandbox *sandbox,
                           struct error *err)
{
    supervisor->artifacts->store->has_garbage = true;
    return error_wrap(err, "pause sandbox %s", sandbox->record.id);
}

static bool is_evicted(struct sandbox *sandbox)
{
    return suspend_activity(sandbox).evicted;
}

static int pause_on_request(struct supervisor *supervisor, struct sandbox *sandbox,
                            struct paused_state state, struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    LOCKED(&sandbox->busy);
    const struct quiesce quiesce = { .hooks_ms = supervisor->config->hook_timeout_ms };

    if (sandbox->record.ephemeral)
        return error_set(err, ERROR_INVALID, "it ends with the client that started it");
    if (is_evicted(sandbox))
        return pause_keep(supervisor, sandbox, NULL, err);
    if (sandbox_state(sandbox) == SANDBOX_PAUSED)
        return error_set(err, ERROR_CONFLICT, "it is already paused");
    return halt_and_store(supervisor, sandbox, quiesce, state, err);
}

static int pause_when_booted(struct supervisor *supervisor, struct sandbox *sandbox,
                             struct paused_state state, struct error *err)
{
    if (sandbox_state(sandbox) == SANDBOX_REBOOTING && suspend_await(sandbox, -1, err) < 0)
        return -1;
    if (pause_on_request(supervisor, sandbox, state, err) == 0)
        return 0;
    explain_failure(supervisor, sandbox, err);
    gc_collect_soon(supervisor->artifacts);
    return -1;
}

int pause_sandbox(struct supervisor *supervisor, struct sandbox *sandbox, bool with_memory,
                  struct error *err)
{
    return pause_when_booted(supervisor, sandbox,
                             (struct paused_state){ .with_memory = with_memory }, err);
}

int pause_within_quota(struct supervisor *supervisor, struct sandbox *sandbox, bool with_memory,
                       struct error *err)
{
    return pause_when_booted(
        supervisor, sandbox,
        (struct paused_state){ .with_memory = with_memory, .within_quota = true }, err);
}

int pause_forcibly(struct supervisor *supervisor, struct sandbox *sandbox, bool with_memory,
                   int64_t hooks_until_ms, struct error *err)
{
    const struct quiesce quiesce = { .hooks_ms = hooks_until_ms - clock_monotonic_ms(),
                                     .forced = true };

    if (halt_and_store(supervisor, sandbox, quiesce,
                       (struct paused_state){ .with_memory = with_memory }, err) < 0)
        return explain_failure(supervisor, sandbox, err);
    return 0;
}

int pause_evict(struct supervisor *supervisor, struct sandbox *sandbox, const char *why,
                struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    const struct paused_state state = { .with_memory = true, .eviction = why };

    if (!suspend_seize(sandbox, clock_monotonic_ms(), why))
        return error_set(err, ERROR_CONFLICT, "sandbox %s is too busy to be evicted",
                         sandbox->record.id);

    int result =
        sandbox_state(sandbox) != SANDBOX_RUNNING
            ? 0
            : halt_and_store(supervisor, sandbox, (struct quiesce){ .forced = true }, state, err);
    g_mutex_unlock(&sandbox->busy);
    return result < 0 ? explain_failure(supervisor, sandbox, err) : 0;
}

int pause_keep(struct supervisor *supervisor, struct sandbox *sandbox, const char *why,
               struct error *err)
{
    AUTO(change_end) struct change change = change_begin(supervisor, sandbox);

    change.record.evicted = false;
    change.record.expires_ms = 0;
    change.record.paused_ms = clock_wall_ms();
    g_free(change.record.reason);
    change.record.reason = why ? text_printable(why, -1) : NULL;
    if (change_commit(&change, err) < 0)
        return -1;

    LOCKED(&sandbox->lock);
    sandbox_drop_agent(sandbox);
    return 0;
}

int pause_failed(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    LOCKED(&sandbox->busy);

    if (sandbox_state(sandbox) != SANDBOX_FAILED)
        return 0;

    AUTO(capture_unrefp) struct capture *disk = recovery_capture(supervisor, sandbox, err);
    if (!disk ||
        store_and_enter(supervisor, sandbox, disk, &(struct paused_state){ 0 }, NULL, err) < 0)
        return explain_failure(supervisor, sandbox, err);
    return announce_pause(supervisor, sandbox, err);
}

static int restart(struct supervisor *supervisor, struct sandbox *sandbox,
                   const struct manifest *manifest, bool boot_disk, struct error *err)
{
    bool resumes = manifest_has_memory(manifest) && !boot_disk;

    if (check_usable(supervisor, sandbox, resumes ? NULL : manifest, err) < 0)
        return -1;

    /* The caches are bypassed, since no other sandbox will start from this state. */
    AUTO(capture_unrefp)
    struct capture *capture =
        resumes ? snapshot_io_begin_load(supervisor->artifacts->store, manifest,
                                         sandbox->record.manifest.hex, err)
                : boot_cold(supervisor->artifacts->store, &sandbox->record.spec, manifest, err);
    folder_remove(supervisor, sandbox); /* of an earlier attempt */
    if (!capture)
        return -1;

    int result =
        start_sandbox(supervisor, sandbox, capture, resumes ? ENTER_RESUMED : ENTER_REBOOTED, err);
    if (result < 0 && capture_wait(capture, err) < 0)
        folder_remove(supervisor, sandbox);
    return result;
}

/* The caller has a store scope and holds `busy`. */
static int resume_paused(struct supervisor *supervisor, struct sandbox *sandbox, bool boot_disk,
                         struct error *err)
{
    AUTO(manifest_freep)
    struct manifest *manifest = states_paused_manifest(supervisor, sandbox, err);

    if (manifest) {
        LOCKED(&sandbox->lock);
        sandbox->stored_bytes = manifest->memory.used_bytes;
    }
    if (manifest && capacity_reserve_resume(supervisor, sandbox,
                                            boot_disk || !manifest_has_memory(manifest), err) < 0)
        return -1;
    if (manifest && restart(supervisor, sandbox, manifest, boot_disk, err) == 0)
        return 0;
    capacity_release(sandbox);
    if (sandbox_is_removed(sandbox))
        return sandbox_require_running(sandbox, err);

    g_autofree char *command = g_strdup_printf("ramet resume %s --boot-disk", sandbox->record.id);
    error_wrap(err, "sandbox %s stays paused", sandbox->record.id);
    return boot_disk ? -1 : snapshots_refuse_memory(supervisor->artifacts, manifest, command, err);
}

int pause_resume(struct supervisor *supervisor, struct sandbox *sandbox, bool boot_disk,
                 struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    LOCKED(&sandbox->busy);

    if (sandbox_state(sandbox) == SANDBOX_PAUSED)
        return resume_paused(supervisor, sandbox, boot_disk, err) < 0 ? -1 : 1;
    if (states_require_vm(supervisor, sandbox, err) == 0 ||
        sandbox_state(sandbox) == SANDBOX_REBOOTING)
        return 0;
    if (sandbox_state(sandbox) != SANDBOX_FAILED || !boot_disk)
        return -1;
    return recovery_boot(supervisor, sandbox, err) < 0 ? -1 : 1;
}

int pause_resume_evicted(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    LOCKED(&sandbox->busy);
    struct error later;

    if (sandbox_state(sandbox) != SANDBOX_PAUSED || !is_evicted(sandbox) ||
        resume_paused(supervisor, sandbox, false, err) == 0)
        return 0;
    if (err->kind != ERROR_LIMIT && err->kind != ERROR_UNAVAILABLE &&
        pause_keep(supervisor, sandbox, err->message, &later) < 0)
        log_warn("record sandbox %s: %s", sandbox->record.id, later.message);
    return -1;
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

int pause_wake(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    if (!sandbox->record.policy.auto_resume || !is_paused_with_memory(sandbox) ||
        is_evicted(sandbox))
        return 0;

    int resumed = pause_resume(supervisor, sandbox, false, err);
    return resumed > 0 ? lifecycle_set_ttl(supervisor, sandbox, WOKEN_TTL_MS, true, err) : resumed;
}
