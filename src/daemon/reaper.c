#include "daemon/reaper.h"

#include "artifacts/gc.h"
#include "base/log.h"
#include "sandbox/checkpoint.h"
#include "sandbox/lifecycle.h"

#include <sys/eventfd.h>

enum { INTERVAL_MS = 1000 };

struct reaper {
    struct supervisor *supervisor;
    GThread *thread;
    atomic_bool closing;
};

static void check_sandbox(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error err;

    if (lifecycle_check_expiry(supervisor, sandbox) &&
        checkpoint_pause(supervisor, sandbox, !sandbox->record.policy.drops_memory, &err) < 0)
        log_warn("%s", err.message);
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
        check_sandbox(supervisor, sandboxes->pdata[i]);

    memory_cache_trim(supervisor->artifacts->memory_cache);
    if (supervisor->artifacts->store->has_garbage && !reaper->closing)
        gc_collect_soon(supervisor->artifacts);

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
    reaper->thread = g_thread_new("reaper", run, reaper);
    return reaper;
}

void reaper_stop(struct reaper *reaper)
{
    reaper->closing = true;
    eventfd_write(reaper->supervisor->alarm, 1);
    g_thread_join(reaper->thread);
    g_free(reaper);
}
