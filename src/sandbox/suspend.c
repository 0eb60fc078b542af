#include "sandbox/suspend.h"

#include "base/lock.h"
#include "sandbox/recording.h"

#include <signal.h>
#include <sys/pidfd.h>

enum { POLL_MS = 25, SEIZE_GRACE_MS = 3000 };

static int describe(const struct sandbox *sandbox, struct error *err)
{
    return error_set(err, ERROR_LIMIT, "sandbox %s is waiting: %s", sandbox->record.id,
                     sandbox_reason(sandbox));
}

static bool is_unexempted(const struct suspension *suspension)
{
    return (suspension->causes & ~SUSPEND_FENCED) && suspension->exemption == EXEMPT_NOT;
}

static bool stops_vmm(const struct suspension *suspension)
{
    return is_unexempted(suspension) || (suspension->causes & SUSPEND_FENCED);
}

/* Makes the VMM and the agent connection follow sandbox->suspension. The caller holds `lock`. */
static void enforce(struct sandbox *sandbox)
{
    const struct suspension *suspension = &sandbox->suspension;
    bool stops = is_unexempted(suspension);
    struct error why;

    if (sandbox_has_vmm_locked(sandbox))
        pidfd_send_signal(sandbox->vmm_pidfd, stops_vmm(suspension) ? SIGSTOP : SIGCONT, NULL, 0);
    /* A rollback gives way to a shortage or a deadline, and leaves the sandbox as it was. */
    if (sandbox->next_vmm && (stops || suspension->overdue))
        pidfd_send_signal(sandbox->next_vmm->pidfd, SIGKILL, NULL, 0);
    if (stops)
        describe(sandbox, &why);
    else if (suspension->overdue)
        error_set(&why, ERROR_CONFLICT, "%s", suspension->overdue);
    if (sandbox->agent)
        agent_conn_interrupt(sandbox->agent, stops || suspension->overdue ? &why : NULL);
}

static bool is_announced(const struct sandbox *sandbox)
{
    return sandbox->suspension.causes & ~SUSPEND_FENCED;
}

/* Returns true if the sandbox was not suspended before, as far as users are told. */
static bool add_cause(struct sandbox *sandbox, enum suspend_cause cause, const char *why)
{
    LOCKED(&sandbox->lock);
    struct suspension *suspension = &sandbox->suspension;
    bool was_announced = is_announced(sandbox);

    if (!sandbox_has_vmm_locked(sandbox))
        return false;
    suspension->causes |= cause;
    if (cause != SUSPEND_FENCED) {
        g_free(suspension->reason);
        suspension->reason = g_strdup(why);
        if (suspension->exemption == EXEMPT_FOR_FREEZE)
            suspension->exemption = EXEMPT_NOT;
        if (!was_announced)
            sandbox->since_ms = clock_monotonic_ms();
    }
    enforce(sandbox);
    return is_announced(sandbox) && !was_announced;
}

void suspend_begin(struct supervisor *supervisor, struct sandbox *sandbox, enum suspend_cause cause,
                   const char *why)
{
    if (add_cause(sandbox, cause, why) && sandbox_state(sandbox) != SANDBOX_STARTING)
        recording_announce(supervisor, sandbox, EVENT_SUSPENDED);
}

/* Returns true if that was the last cause of which users were told. */
static bool remove_cause(struct sandbox *sandbox, enum suspend_cause cause)
{
    LOCKED(&sandbox->lock);
    struct suspension *suspension = &sandbox->suspension;

    if (!(suspension->causes & cause))
        return false;
    suspension->causes &= ~(unsigned)cause;
    enforce(sandbox);
    if (is_announced(sandbox) || !suspension->reason)
        return false;
    g_clear_pointer(&suspension->reason, g_free);
    sandbox->since_ms = clock_monotonic_ms();
    return true;
}

void suspend_end(struct supervisor *supervisor, struct sandbox *sandbox, enum suspend_cause cause)
{
    if (remove_cause(sandbox, cause) && sandbox_state(sandbox) != SANDBOX_STARTING)
        recording_announce(supervisor, sandbox, EVENT_CONTINUED);
}

void suspend_exempt(struct sandbox *sandbox, enum exemption exemption)
{
    LOCKED(&sandbox->lock);
    sandbox->suspension.exemption = exemption;
    if (sandbox->suspension.causes)
        enforce(sandbox);
}

void suspend_forget(struct sandbox *sandbox)
{
    g_free(sandbox->suspension.reason);
    sandbox->suspension = (struct suspension){ 0 };
    if (sandbox->agent)
        agent_conn_interrupt(sandbox->agent, NULL);
}

bool suspend_is_stopped(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return stops_vmm(&sandbox->suspension);
}

int suspend_check(struct sandbox *sandbox, struct error *err)
{
    LOCKED(&sandbox->lock);
    return is_announced(sandbox) ? describe(sandbox, err) : 0;
}

int suspend_check_unhurried(struct sandbox *sandbox, struct error *err)
{
    if (suspend_check(sandbox, err) < 0)
        return -1;

    LOCKED(&sandbox->lock);
    const char *why = sandbox->suspension.overdue;
    return why ? error_set(err, ERROR_CONFLICT, "%s", why) : 0;
}

static void set_overdue(struct sandbox *sandbox, const char *why)
{
    LOCKED(&sandbox->lock);
    sandbox->suspension.overdue = why;
    enforce(sandbox);
}

bool suspend_seize(struct sandbox *sandbox, int64_t deadline_ms, const char *why)
{
    int64_t give_up_ms = MAX(deadline_ms, clock_monotonic_ms()) + SEIZE_GRACE_MS;
    bool interrupted = false;
    bool seized;

    /* The interruption is repeated, since a sandbox that is starting has no connection yet. */
    while (!(seized = g_mutex_trylock(&sandbox->busy)) && clock_monotonic_ms() < give_up_ms) {
        interrupted = clock_monotonic_ms() >= deadline_ms;
        if (interrupted)
            set_overdue(sandbox, why);
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
    if (interrupted)
        set_overdue(sandbox, NULL);
    return seized;
}

/* Returns 1 if a client has to wait, with the reason in `err`. */
static int must_wait(struct sandbox *sandbox, struct error *err)
{
    LOCKED(&sandbox->lock);

    sandbox->wanted_ms = clock_monotonic_ms();
    if (sandbox->record.state == SANDBOX_REBOOTING) {
        error_set(err, ERROR_UNAVAILABLE, "sandbox %s is rebooting", sandbox->record.id);
        return 1;
    }
    if (sandbox->record.state == SANDBOX_REMOVED ||
        (!is_announced(sandbox) && !sandbox->record.evicted))
        return 0;
    describe(sandbox, err);
    return sandbox->suspension.causes & SUSPEND_EXPIRED ? -1 : 1;
}

int suspend_await(struct sandbox *sandbox, int hangup_fd, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + ANSWER_TIMEOUT_MS;
    int waits;

    while ((waits = must_wait(sandbox, err)) > 0) {
        if (wait_hung_up(hangup_fd))
            return error_set(err, ERROR_CANCELLED, "the client went away");
        if (clock_monotonic_ms() >= deadline_ms)
            return -1;
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
    return waits;
}

struct activity suspend_activity(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    int64_t idle_ms = clock_monotonic_ms() - sandbox->wanted_ms;

    return (struct activity){
        .state = sandbox->record.state,
        .evicted = sandbox->record.evicted,
        .suspended = sandbox->suspension.causes,
        .since_ms = sandbox->since_ms,
        .idle_ms = sandbox->agent ? MIN(idle_ms, agent_conn_idle_ms(sandbox->agent)) : idle_ms,
        .stored_bytes = sandbox->stored_bytes,
    };
}
