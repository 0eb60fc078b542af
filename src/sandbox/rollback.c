#include "sandbox/rollback.h"

#include "artifacts/origin.h"
#include "base/lock.h"
#include "sandbox/capacity.h"
#include "sandbox/folder.h"
#include "sandbox/recording.h"
#include "sandbox/services.h"
#include "sandbox/start.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"

/* A guest that has just died leaves its sandbox failed or rebooting, and either can go back. */
static int require_past(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    if (states_require_vm(supervisor, sandbox, err) == 0)
        return 0;

    LOCKED(&sandbox->lock);
    return sandbox_record_has_run(&sandbox->record) ? 0 : -1;
}

static int restore(struct supervisor *supervisor, struct sandbox *sandbox,
                   const struct origin *origin, struct error *err)
{
    AUTO_JSON *notes = json_array();
    struct origin_result result = { .notes = notes };
    int64_t epoch = MAX(sandbox->record.epoch, origin->resumes ? origin->manifest->epoch : 0) + 1;
    AUTO(capture_unrefp)
    struct capture *from = origin_capture(supervisor->artifacts, origin, &result, err);

    if (sandbox_state_is_paused(sandbox_state(sandbox)))
        folder_remove(supervisor, sandbox); /* of an earlier attempt */
    return from ? start_roll_back(supervisor, sandbox, from, origin, epoch, err) : -1;
}

/* Returns 1 if the snapshot has no memory, so that its disk was booted. */
static int roll_back(struct supervisor *supervisor, struct sandbox *sandbox, const char *snapshot,
                     struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    AUTO(origin_clear) struct origin origin = { 0 };

    if (origin_resolve_for(supervisor->artifacts, snapshot, &sandbox->record.spec, &origin, err) <
        0)
        return -1;
    recording_catch_up(sandbox);

    LOCKED(&sandbox->busy);
    if (require_past(supervisor, sandbox, err) < 0 ||
        capacity_reserve_resume(supervisor, sandbox, !origin.resumes, err) < 0)
        return -1;

    int result = restore(supervisor, sandbox, &origin, err);
    capacity_release(sandbox);
    return result < 0 ? -1 : !origin.resumes;
}

int rollback_sandbox(struct supervisor *supervisor, struct sandbox *sandbox, const char *snapshot,
                     int hangup_fd, struct error *err)
{
    int booted = suspend_await(sandbox, hangup_fd, err) < 0
                     ? -1
                     : roll_back(supervisor, sandbox, snapshot, err);

    if (booted < 0)
        return error_wrap(err, "sandbox %s was not rolled back", sandbox->record.id);
    /* The old state is gone by now, so an error would mislead. */
    if (booted && services_start(sandbox, true, hangup_fd, NULL, err) < 0) {
        error_wrap(err, "it was rolled back, but its services did not start");
        states_warn(sandbox, err->message);
    }
    return 0;
}
