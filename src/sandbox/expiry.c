#include "sandbox/expiry.h"

#include "base/lock.h"
#include "base/log.h"
#include "sandbox/lifecycle.h"
#include "sandbox/pause.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"
#include "sandbox/volume_commit.h"

#define TTL_RAN_OUT "its time to live ran out"

enum { RETRY_MS = 15 * 1000, COMMIT_RETRY_MS = 10 * 60 * 1000 };

bool expiry_is_due(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox->abandoned ||
           (sandbox_record_has_expired(&sandbox->record) &&
            sandbox->record.state != SANDBOX_REMOVED && clock_monotonic_ms() >= sandbox->retry_ms);
}

static bool is_abandoned(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox->abandoned;
}

/* A pause that has halted the guest only waits for the store, and its client wants the state kept.
 */
static bool is_being_paused(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox->suspension.exemption == EXEMPT_FOR_CAPTURE;
}

static bool ends_in_pause(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox_record_pauses(&sandbox->record);
}

static int pause_running(struct supervisor *supervisor, struct sandbox *sandbox,
                         int64_t hooks_until_ms, struct error *err)
{
    if (pause_forcibly(supervisor, sandbox, !sandbox->record.policy.drops_memory, hooks_until_ms,
                       err) == 0)
        return 0;

    /* Under `row_lock`, so that a new time to live either comes first or ends the suspension. */
    LOCKED(&sandbox->row_lock);
    g_autofree char *why = g_strdup_printf(TTL_RAN_OUT ", and it is suspended until it can be "
                                                       "paused or gets more time: %s",
                                           err->message);
    if (expiry_is_due(sandbox))
        suspend_begin(supervisor, sandbox, SUSPEND_EXPIRED, why);
    return -1;
}

static bool ends_in_removal(const struct sandbox_record *record)
{
    return !sandbox_record_pauses(record) || record->state == SANDBOX_FAILED ||
           (record->state == SANDBOX_PAUSED && !record->evicted);
}

/*
 * Returns 1 if the sandbox has been unregistered, which needs `may_remove`. The caller has a store
 * scope and holds `busy`.
 */
static int enforce(struct supervisor *supervisor, struct sandbox *sandbox, int64_t hooks_until_ms,
                   bool may_remove, struct error *err)
{
    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };

    states_require_vm(supervisor, sandbox, err);
    sandbox_copy_record(sandbox, &record);
    if (!sandbox_record_has_expired(&record) || (ends_in_removal(&record) && !may_remove))
        return 0;
    if (record.state == SANDBOX_PAUSED && !record.evicted)
        return lifecycle_unregister_expired(supervisor, sandbox,
                                            "it was paused for longer than its retention", err);
    if (ends_in_removal(&record))
        return lifecycle_unregister_expired(supervisor, sandbox, TTL_RAN_OUT, err);
    if (record.evicted)
        return pause_keep(supervisor, sandbox, NULL, err);
    /* A sandbox that is rebooting is paused once it runs. */
    return record.state == SANDBOX_RUNNING ? pause_running(supervisor, sandbox, hooks_until_ms, err)
                                           : 0;
}

static int seize_and_enforce(struct supervisor *supervisor, struct sandbox *sandbox,
                             bool may_remove, struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    int64_t late_ms = MAX(clock_wall_ms() - sandbox_end_ms(sandbox), 0);
    int64_t hooks_until_ms = clock_monotonic_ms() - late_ms + supervisor->config->hook_timeout_ms;

    /* A fork, a snapshot or a pause that is under way may finish within the same time. */
    if (suspend_seize(sandbox, hooks_until_ms, TTL_RAN_OUT)) {
        int result = enforce(supervisor, sandbox, hooks_until_ms, may_remove, err);

        g_mutex_unlock(&sandbox->busy);
        return result;
    }

    /* A removal needs no lock. A pause is tried again, and a resume ends the retention. */
    const struct activity activity = suspend_activity(sandbox);
    if (ends_in_pause(sandbox) || !may_remove ||
        (sandbox_state_is_paused(activity.state) && !activity.evicted) || is_being_paused(sandbox))
        return 0;
    return lifecycle_unregister_expired(supervisor, sandbox, TTL_RAN_OUT, err);
}

void expiry_enforce(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error err;

    if (is_abandoned(sandbox)) {
        lifecycle_remove(supervisor, sandbox, "its client went away");
        return;
    }

    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };
    sandbox_copy_record(sandbox, &record);

    bool commits = ends_in_removal(&record) && sandbox_record_has_expired(&record);
    int committed = commits ? volume_commit_before_end(supervisor, sandbox, true, &err) : 0;
    bool kept = committed < 0;
    bool may_remove = commits ? committed == 0 : !volume_commit_is_needed(sandbox);
    int result = kept ? -1 : seize_and_enforce(supervisor, sandbox, may_remove, &err);
    if (result > 0)
        lifecycle_teardown(supervisor, sandbox);
    else if (commits)
        volume_commit_reopen(supervisor, sandbox);
    if (result < 0) {
        log_warn("%s", err.message);

        LOCKED(&sandbox->lock);
        sandbox->retry_ms = clock_monotonic_ms() + (kept ? COMMIT_RETRY_MS : RETRY_MS);
    }
}
