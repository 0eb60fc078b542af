#include "daemon/reaper.h"

#include "base/lock.h"
#include "base/log.h"
#include "daemon/chores.h"
#include "history/retention.h"
#include "sandbox/expiry.h"
#include "sandbox/recording.h"
#include "sandbox/recovery.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"
#include "volume/tree_cache.h"

#include <sys/eventfd.h>

enum { INTERVAL_MS = 1000 };

struct reaper {
    struct supervisor *supervisor;
    GThread *thread;
    struct chores *chores;
    atomic_bool closing;
    int64_t history_expired_ms; /* on the monotonic clock */
    atomic_bool is_expiring_history;
};

struct visit {
    struct supervisor *supervisor;
    struct sandbox *sandbox;
};

/* Whether the VM has died, or a reboot or the rest of a reseal is due. The caller holds `busy`. */
static bool needs_repair(struct sandbox *sandbox)
{
    struct error ignored;
    enum sandbox_state state = sandbox_state(sandbox);

    if (state != SANDBOX_RUNNING)
        return state == SANDBOX_REBOOTING;
    return agent_conn_is_down(sandbox->vm.agent, &ignored) ||
           (sandbox->needs_reseal && suspend_check(sandbox, &ignored) == 0);
}

static void repair(const struct visit *visit)
{
    STORE_SCOPE(visit->supervisor->artifacts->store);
    LOCKED(&visit->sandbox->busy);
    struct error ignored;

    states_require_running(visit->supervisor, visit->sandbox, &ignored);
    if (sandbox_state(visit->sandbox) == SANDBOX_REBOOTING)
        recovery_reboot(visit->supervisor, visit->sandbox);
}

static void end_visit(struct visit *visit, atomic_bool *running)
{
    *running = false;
    sandbox_unref(visit->sandbox);
    g_free(visit);
}

static void run_repair(void *data)
{
    struct visit *visit = data;

    repair(visit);
    end_visit(visit, &visit->sandbox->is_being_repaired);
}

static void run_expiry(void *data)
{
    struct visit *visit = data;

    expiry_enforce(visit->supervisor, visit->sandbox);
    end_visit(visit, &visit->sandbox->is_expiring);
}

static void run_poll(void *data)
{
    struct visit *visit = data;

    recording_poll(visit->sandbox);
    end_visit(visit, &visit->sandbox->is_being_polled);
}

static void expire_history(void *data)
{
    struct reaper *reaper = data;
    struct error err;

    if (recording_expire(reaper->supervisor, &err) < 0)
        log_warn("apply the history's limits: %s", err.message);
    reaper->is_expiring_history = false;
}

static void check_history(struct reaper *reaper)
{
    if (!retention_is_due(reaper->supervisor->artifacts->history, reaper->history_expired_ms) ||
        atomic_exchange(&reaper->is_expiring_history, true))
        return;
    reaper->history_expired_ms = clock_monotonic_ms();
    if (!chores_start(reaper->chores, expire_history, reaper))
        reaper->is_expiring_history = false;
}

/* If no thread can be started, the next pass tries again. */
static void start_visit(struct reaper *reaper, struct sandbox *sandbox, void (*work)(void *data),
                        atomic_bool *running)
{
    if (atomic_exchange(running, true))
        return;

    const struct visit visit = { reaper->supervisor, sandbox_ref(sandbox) };
    struct visit *copy = g_memdup2(&visit, sizeof(visit));
    if (!chores_start(reaper->chores, work, copy))
        end_visit(copy, running);
}

/* Never waits: all that a guest, a hook or a disk can delay runs on a thread of its own. */
static void check_sandbox(struct reaper *reaper, struct sandbox *sandbox)
{
    if (expiry_is_due(sandbox))
        start_visit(reaper, sandbox, run_expiry, &sandbox->is_expiring);
    if (recording_is_due(sandbox))
        start_visit(reaper, sandbox, run_poll, &sandbox->is_being_polled);

    /* The thread that holds `busy` will notice a death, and the reaper comes round again. */
    if (!g_mutex_trylock(&sandbox->busy))
        return;

    bool broken = needs_repair(sandbox);
    if (sandbox_state(sandbox) == SANDBOX_RUNNING)
        vmm_trim_log(sandbox->vm.vmm->dir);
    g_mutex_unlock(&sandbox->busy);
    if (broken)
        start_visit(reaper, sandbox, run_repair, &sandbox->is_being_repaired);
}

/* Returns how long to wait until the next pass. */
static int64_t run_pass(struct reaper *reaper)
{
    struct supervisor *supervisor = reaper->supervisor;
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    int64_t idle_ms = INTERVAL_MS;
    struct error ignored;

    /* A node without its lease may have lost its sandboxes to another, and leaves them alone. */
    bool fenced =
        supervisor->ownership && supervisor->ownership->check(supervisor->ownership, &ignored) < 0;
    for (guint i = 0; i < sandboxes->len && !reaper->closing && !fenced; i++)
        check_sandbox(reaper, sandboxes->pdata[i]);
    if (!fenced)
        check_history(reaper);
    chores_count(reaper->chores);

    memory_cache_trim(supervisor->artifacts->memory_cache);
    tree_cache_trim();

    for (guint i = 0; i < sandboxes->len; i++) {
        int64_t left_ms = sandbox_end_ms(sandboxes->pdata[i]) - clock_wall_ms();

        idle_ms = left_ms > 0 ? MIN(idle_ms, left_ms) : idle_ms;
    }
    return idle_ms;
}

static void *run(void *data)
{
    struct reaper *reaper = data;
    int alarm = reaper->supervisor->alarm;
    struct error ignored;
    eventfd_t count;

    for (int64_t idle_ms = INTERVAL_MS; !reaper->closing; idle_ms = run_pass(reaper))
        if (wait_fd(wait_for_ms(idle_ms), alarm, POLLIN, &ignored) == 0)
            eventfd_read(alarm, &count);
    return NULL;
}

struct reaper *reaper_start(struct supervisor *supervisor)
{
    struct reaper *reaper = g_new0(struct reaper, 1);

    reaper->supervisor = supervisor;
    reaper->chores = chores_new();
    reaper->history_expired_ms = clock_monotonic_ms();
    reaper->thread = g_thread_new("reaper", run, reaper);
    return reaper;
}

void reaper_stop(struct reaper *reaper)
{
    reaper->closing = true;
    eventfd_write(reaper->supervisor->alarm, 1);
    g_thread_join(reaper->thread);
    chores_free(reaper->chores);
    g_free(reaper);
}
