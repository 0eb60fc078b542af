#include "sandbox/shutdown.h"

#include "base/log.h"
#include "base/parallel.h"
#include "sandbox/pause.h"
#include "sandbox/suspend.h"

/* A service manager signals one process after another. */
enum { SIGNAL_SPREAD_MS = 100 };

static bool is_asked_to_end(struct sandbox *sandbox)
{
    AUTO(sandbox_info_freep) struct sandbox_info *info = sandbox_inspect(sandbox);

    return info->vmm_pid && process_is_asked_to_end(info->vmm_pid);
}

bool shutdown_ends_vmms(struct supervisor *supervisor)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);

    if (sandboxes->len > 0)
        g_usleep(SIGNAL_SPREAD_MS * G_TIME_SPAN_MILLISECOND);
    for (guint i = 0; i < sandboxes->len; i++)
        if (is_asked_to_end(sandboxes->pdata[i]))
            return true;
    return false;
}

struct batch {
    struct supervisor *supervisor;
    GPtrArray *sandboxes;
    int64_t hooks_ms;
    atomic_int paused;
    atomic_bool failed;
    struct error *err; /* the first failure */
};

/* Returns 1 if the sandbox was running, or would have been resumed. */
static int pause_for_good(struct supervisor *supervisor, struct sandbox *sandbox, int64_t hooks_ms,
                          struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    int64_t hooks_until_ms = clock_monotonic_ms() + hooks_ms;
    int result = 0;

    while (!suspend_seize(sandbox, hooks_until_ms, "the daemon is shutting down"))
        continue;
    if (sandbox_state(sandbox) == SANDBOX_RUNNING)
        result = pause_forcibly(supervisor, sandbox, true, hooks_until_ms, err) < 0 ? -1 : 1;
    else if (sandbox_state(sandbox) == SANDBOX_PAUSED && suspend_activity(sandbox).evicted)
        result = pause_keep(supervisor, sandbox, NULL, err) < 0 ? -1 : 1;
    g_mutex_unlock(&sandbox->busy);
    return result;
}

static void pause_one(int index, void *data)
{
    struct batch *batch = data;
    struct sandbox *sandbox = batch->sandboxes->pdata[index];
    struct error err;
    int paused = sandbox->record.ephemeral
                     ? 0
                     : pause_for_good(batch->supervisor, sandbox, batch->hooks_ms, &err);

    if (paused >= 0) {
        batch->paused += paused;
        return;
    }
    log_warn("%s", err.message);
    if (!atomic_exchange(&batch->failed, true))
        *batch->err = err;
}

int shutdown_pause_all(struct supervisor *supervisor, int64_t hooks_ms, struct error *err)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    struct batch batch = {
        .supervisor = supervisor, .sandboxes = sandboxes, .hooks_ms = hooks_ms, .err = err
    };

    parallel_for((int)sandboxes->len, vm_start_parallelism(), pause_one, &batch);
    return batch.failed ? -1 : batch.paused;
}
