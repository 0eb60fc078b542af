#include "sandbox/freeze.h"

#include "base/lock.h"
#include "base/log.h"
#include "sandbox/credentials.h"
#include "sandbox/reseal.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"
#include "vm/snapshot_io.h"

/* How long a forced pause waits for the guest to freeze and sync. */
enum { FORCED_FREEZE_MS = 10 * 1000 };

static json_t *risks_of_scan(struct supervisor *supervisor, const struct sandbox *sandbox,
                             struct reply *scan)
{
    json_t *risks = risks_of_processes(&scan->fields, agent_conn_protocol(sandbox->vm.agent),
                                       sandbox->record.spec.runtime_hooks);

    credentials_list_unrevocable(supervisor->credentials, sandbox, risks);
    return risks;
}

static void prepare(struct sandbox *sandbox)
{
    struct error err;

    if (sandbox->vm.machine.ops->prepare_capture(sandbox->vm.vmm, &err) < 0)
        log_warn("sandbox %s: %s", sandbox->record.id, err.message);
}

/* The workload is frozen even if a hook fails, so that the after-resume hooks undo the others. */
static int run_hooks_and_freeze(struct sandbox *sandbox, int64_t hooks_ms, bool sync,
                                json_t *warnings, struct reply *scan, struct error *err)
{
    struct vm *vm = &sandbox->vm;
    struct error later;

    states_relax_disk(sandbox);

    bool ready = reseal_run_hooks(vm->agent, HOOKS_BEFORE_CAPTURE, hooks_ms, warnings, err) == 0;
    int64_t start_us = clock_monotonic_us();

    states_relax_disk(sandbox); /* the workload has run on, and may have used its allowance */
    if (vm_freeze(vm, sync, scan, ready ? err : &later) < 0 || !ready)
        return -1;
    log_info("sandbox %s was frozen and scanned in %.1f ms", sandbox->record.id,
             clock_ms_since(start_us));
    return 0;
}

struct capture *freeze_and_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                                   bool sync, enum tolerance tolerance, struct error *err)
{
    AUTO(reply_clear) struct reply scan = { 0 };
    AUTO_JSON *warnings = json_array();
    struct vm *vm = &sandbox->vm;

    prepare(sandbox);
    AUTO(capture_unrefp) struct capture *begun = vm_begin_capture(vm);
    if (run_hooks_and_freeze(sandbox, supervisor->config->hook_timeout_ms, sync, warnings, &scan,
                             err) < 0)
        return NULL;

    AUTO_JSON *risks = risks_of_scan(supervisor, sandbox, &scan);
    if (states_refuse(supervisor, &sandbox->record.spec, risks, tolerance, err) < 0)
        return NULL;

    suspend_exempt(sandbox, EXEMPT_FOR_CAPTURE);
    struct capture *capture = vm_capture(vm, begun, supervisor->artifacts->home->scratch, err);
    suspend_exempt(sandbox, EXEMPT_NOT);
    if (capture) {
        json_array_extend(capture->shared, risks);
        json_array_extend(capture->warnings, warnings);
    }
    return capture;
}

json_t *freeze_and_scan(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    AUTO(reply_clear) struct reply scan = { 0 };
    struct error why;

    if (states_require_running(supervisor, sandbox, err) < 0)
        return NULL;

    states_relax_disk(sandbox);

    int frozen = vm_freeze(&sandbox->vm, false, &scan, err);
    if (reseal_uncaptured(sandbox, &why) < 0 &&
        states_resume_after_capture(supervisor, sandbox, NULL, err) < 0)
        return NULL;
    return frozen < 0 ? NULL : risks_of_scan(supervisor, sandbox, &scan);
}

/* Sets `halt` to how far the guest went along. If it is frozen, `scan` has been filled. */
static void try_freezing(struct sandbox *sandbox, int64_t hooks_ms, struct halt *halt,
                         struct reply *scan)
{
    struct vm *vm = &sandbox->vm;
    struct greeting greeting;
    struct error err;

    states_relax_disk(sandbox);
    /* After a freeze, the agent obeys nothing but a hello. */
    if (sandbox->needs_reseal) {
        agent_conn_hello(vm->agent, GUEST_SAME, wait_for_ms(FORCED_FREEZE_MS), &greeting, &err);
    } else if (hooks_ms > 0) {
        halt->hooks_ran =
            reseal_run_hooks(vm->agent, HOOKS_BEFORE_CAPTURE, hooks_ms, NULL, &err) == 0;
        if (!halt->hooks_ran)
            log_warn("sandbox %s is paused without its hooks: %s", sandbox->record.id, err.message);
    }
    states_relax_disk(sandbox);
    halt->frozen = vm_freeze_within(vm, true, FORCED_FREEZE_MS, scan, &err) == 0;
    if (!halt->frozen)
        log_warn("sandbox %s is paused as it runs: %s", sandbox->record.id, err.message);
}

struct halt freeze_and_halt(struct supervisor *supervisor, struct sandbox *sandbox,
                            struct quiesce quiesce, struct error *err)
{
    AUTO(reply_clear) struct reply scan = { 0 };
    struct halt halt = { 0 };
    struct error why;

    if (suspend_check(sandbox, &why) < 0 || sandbox->needs_reseal)
        quiesce = (struct quiesce){ .forced = true };
    if (!quiesce.forced) {
        prepare(sandbox);
        halt.frozen = run_hooks_and_freeze(sandbox, quiesce.hooks_ms, true, NULL, &scan, err) == 0;
        if (!halt.frozen && suspend_check(sandbox, &why) == 0)
            return halt;
        halt.hooks_ran = halt.frozen;
        sandbox->needs_reseal = !halt.frozen;
    }
    if (!halt.frozen) {
        suspend_exempt(sandbox, EXEMPT_FOR_FREEZE);
        reply_clear(&scan);
        try_freezing(sandbox, quiesce.hooks_ms, &halt, &scan);
    }

    suspend_exempt(sandbox, EXEMPT_FOR_CAPTURE);
    halt.stopped = true;
    halt.capture = vm_halt(&sandbox->vm, supervisor->artifacts->home->scratch, err);
    if (halt.capture && halt.frozen) {
        AUTO_JSON *risks = risks_of_scan(supervisor, sandbox, &scan);

        json_array_extend(halt.capture->shared, risks);
    }
    return halt;
}

int freeze_undo_halt(struct supervisor *supervisor, struct sandbox *sandbox,
                     const struct halt *halt, struct error *err)
{
    struct error why;

    if (halt->stopped && vm_proceed(&sandbox->vm, &why) < 0) {
        states_enter_failed(supervisor, sandbox, &why);
    } else {
        suspend_exempt(sandbox, EXEMPT_NOT);
        /* A guest that would not freeze may not answer either, and nobody should wait for it. */
        sandbox->needs_reseal = true;
        if (halt->frozen || !halt->stopped)
            states_resume_after_capture(supervisor, sandbox, NULL, &why);
    }
    return sandbox_require_running(sandbox, err);
}

struct manifest *freeze_write(struct supervisor *supervisor, struct sandbox *sandbox,
                              struct capture *capture, bool with_memory, uint64_t *added,
                              struct error *err)
{
    struct manifest *manifest = snapshot_io_write(supervisor->artifacts->store, capture,
                                                  &sandbox->record.spec, with_memory, added, err);

    if (manifest) {
        LOCKED(&sandbox->lock);
        manifest->source = g_strdup(sandbox->record.id);
        manifest->epoch = sandbox->record.epoch;
    }
    return manifest;
}
