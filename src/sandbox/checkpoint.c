#include "sandbox/checkpoint.h"

#include "artifacts/gc.h"
#include "sandbox/capacity.h"
#include "sandbox/freeze.h"
#include "sandbox/pause.h"
#include "sandbox/recording.h"
#include "sandbox/recovery.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"

static struct manifest *copy_failed(struct supervisor *supervisor, struct sandbox *sandbox,
                                    uint64_t *added, struct error *err)
{
    AUTO(capture_unrefp) struct capture *disk = recovery_capture(supervisor, sandbox, err);

    return disk ? freeze_write(supervisor, sandbox, disk, false, added, err) : NULL;
}

/* Marks a snapshot in the history, while the sandbox is as the snapshot will have it. */
static void mark(struct sandbox *sandbox, struct snapshot_request *request)
{
    if (request->name)
        request->mark = recording_begin_snapshot(sandbox, request);
}

/*
 * Sets `*network` to the policy at the time of the capture, which may change during the write.
 * Gives `request` a mark if it has a name.
 */
static struct manifest *save(struct supervisor *supervisor, struct sandbox *sandbox,
                             struct snapshot_request *request, uint64_t *added, json_t **network,
                             struct error *err)
{
    bool with_memory = request->with_memory;
    enum tolerance tolerance = with_memory ? request->tolerance : TOLERATE_SHARED;

    /* An evicted sandbox has run no hooks, so only its disk is taken as it is stored. */
    if ((with_memory || !suspend_activity(sandbox).evicted) && suspend_await(sandbox, -1, err) < 0)
        return NULL;

    g_autoptr(GMutexLocker) busy = g_mutex_locker_new(&sandbox->busy);
    struct reservation copy;

    *network = network_document(sandbox->network);
    if (sandbox_state(sandbox) == SANDBOX_PAUSED) {
        mark(sandbox, request);
        return pause_copy(supervisor, sandbox, with_memory, tolerance, err);
    }
    if (states_require_running(supervisor, sandbox, err) < 0) {
        if (with_memory || sandbox_state(sandbox) != SANDBOX_FAILED)
            return NULL;
        mark(sandbox, request);
        return copy_failed(supervisor, sandbox, added, err);
    }
    if (capacity_reserve_capture(supervisor, sandbox, &copy, err) < 0)
        return NULL;

    AUTO(capture_unrefp)
    struct capture *capture = freeze_and_capture(supervisor, sandbox, true, tolerance, err);
    reservation_release(&copy);
    if (capture)
        mark(sandbox, request);
    if (states_resume_after_capture(supervisor, sandbox, capture, err) < 0 || !capture)
        return NULL;
    json_decref(*network);
    *network = network_document(sandbox->network); /* a hook may have taken long */

    /* Hashing and storing come after: the sandbox runs on meanwhile. */
    g_clear_pointer(&busy, g_mutex_locker_free);
    return freeze_write(supervisor, sandbox, capture, with_memory, added, err);
}

struct manifest *checkpoint_save(struct supervisor *supervisor, struct sandbox *sandbox,
                                 bool with_memory, enum tolerance tolerance, uint64_t *added,
                                 struct error *err)
{
    struct snapshot_request unnamed = { .with_memory = with_memory, .tolerance = tolerance };
    AUTO_JSON *network = NULL;

    return save(supervisor, sandbox, &unnamed, added, &network, err);
}

static json_t *save_and_name(struct supervisor *supervisor, struct sandbox *sandbox,
                             struct snapshot_request *request, struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    uint64_t added = 0;
    AUTO_JSON *network = NULL;
    AUTO(manifest_freep)
    struct manifest *manifest = save(supervisor, sandbox, request, &added, &network, err);

    if (!manifest)
        return NULL;
    json_object_del(network, POLICY_CEILING);
    manifest->network = TAKE(network);

    /* The event belongs to the snapshot's key, which need not be the sandbox's. */
    AUTO_JSON *source = request->source = sandbox_event(sandbox);
    json_object_del(source, "key");
    return snapshots_commit(supervisor->artifacts, manifest, request, added, err);
}

json_t *checkpoint_snapshot(struct supervisor *supervisor, struct sandbox *sandbox,
                            const struct snapshot_request *request, struct error *err)
{
    if (snapshots_check_name(supervisor->artifacts, request, err) < 0)
        return NULL;

    struct snapshot_request marked = *request;
    json_t *description = save_and_name(supervisor, sandbox, &marked, err);
    recording_end_snapshot(sandbox, &marked, description, err);
    json_decref(marked.mark);
    if (!description) {
        error_wrap(err, "create snapshot '%s'", request->name);
        gc_collect_soon(supervisor->artifacts);
    }
    return description;
}
