#include "sandbox/states.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/capacity.h"
#include "sandbox/change.h"
#include "sandbox/credentials.h"
#include "sandbox/folder.h"
#include "sandbox/reseal.h"
#include "sandbox/services.h"
#include "sandbox/suspend.h"
#include "vm/boot.h"
#include "vmm/layers.h"

#include <sys/eventfd.h>

/* Undoes publish_vmm. The caller also holds the sandbox's `lock`. */
static void withdraw_vmm(struct sandbox *sandbox)
{
    suspend_forget(sandbox);
    sandbox->vmm_pid = 0;
    sandbox->jail = 0;
    sandbox->needs_reseal = false;
    sandbox->since_ms = clock_monotonic_ms();
    g_clear_pointer(&sandbox->kill_reason, g_free);
}

/* Lets the evictor measure and suspend the VMM. The caller also holds the sandbox's `lock`. */
static void publish_vmm(struct sandbox *sandbox)
{
    sandbox->vmm_pid = sandbox->vm.vmm->process.pid;
    sandbox->vmm_pidfd = sandbox->vm.vmm->process.pidfd;
    sandbox->jail = sandbox->vm.vmm->jail;
}

/* Lets threads that do not hold `busy` reach the VM. The caller also holds the sandbox's `lock`. */
static void publish_vm(struct sandbox *sandbox)
{
    if (sandbox->agent != sandbox->vm.agent) {
        sandbox_drop_agent(sandbox);
        sandbox->agent = agent_conn_ref(sandbox->vm.agent);
    }
    publish_vmm(sandbox);
    sandbox->since_ms = clock_monotonic_ms();
    sandbox->retry_ms = 0;
}

void states_publish_vm(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);

    publish_vm(sandbox);
}

/* A failure cannot be refused, so it takes effect even if it cannot be stored. */
void states_enter_failed(struct supervisor *supervisor, struct sandbox *sandbox,
                         const struct error *why)
{
    AUTO(change_end) struct change change = change_begin(supervisor, sandbox);
    bool newly_failed = sandbox_state_may_change(change.from, SANDBOX_FAILED);
    struct error err;

    if (newly_failed) {
        g_mutex_lock(&sandbox->lock);
        sandbox_record_fail(&change.record,
                            sandbox->kill_reason ? sandbox->kill_reason : why->message);
        g_mutex_unlock(&sandbox->lock);
        if (change_store_locally(&change, &err) < 0)
            log_warn("record sandbox %s: %s", sandbox->record.id, err.message);
    }
    g_mutex_lock(&sandbox->lock);
    change_apply(&change);
    withdraw_vmm(sandbox);
    sandbox_drop_agent(sandbox);
    g_mutex_unlock(&sandbox->lock);
    change_end(&change);

    vm_destroy(&sandbox->vm);
    capacity_release(sandbox);
    credentials_end(supervisor->credentials, sandbox, false);
    if (!newly_failed)
        return;
    sandbox->announced = true;
    events_emit(supervisor->artifacts->events, EVENT_FAILED, sandbox_event(sandbox));
    if (supervisor->ownership && change_store_present(supervisor, sandbox, &err) < 0)
        log_warn("record sandbox %s: %s", sandbox->record.id, err.message);
}

int states_enter_paused(struct supervisor *supervisor, struct sandbox *sandbox,
                        const struct paused_state *state, struct error *err)
{
    AUTO(change_end) struct change change = change_begin(supervisor, sandbox);
    struct sandbox_record *paused = &change.record;

    paused->state = SANDBOX_PAUSED;
    paused->manifest = state->manifest;
    paused->paused_ms = clock_wall_ms();
    paused->paused_disk_only = !state->with_memory;
    paused->paused_unfrozen = state->unfrozen;
    paused->paused_without_hooks = state->without_hooks;
    paused->evicted = state->eviction;
    if (state->eviction) {
        g_free(paused->reason);
        paused->reason = g_strdup(state->eviction);
    } else {
        paused->expires_ms = 0;
    }

    /* The row comes first. If the daemon dies after it, the next one kills the halted guest. */
    if (change_store_locally(&change, err) < 0)
        return -1;

    g_mutex_lock(&sandbox->lock);
    change_apply(&change);
    withdraw_vmm(sandbox);
    sandbox->stored_bytes = state->memory_bytes;
    sandbox->retry_ms = 0;
    if (!state->eviction)
        sandbox_drop_agent(sandbox);
    g_mutex_unlock(&sandbox->lock);
    change_end(&change);

    vm_destroy_keeping_agent(&sandbox->vm);
    folder_remove(supervisor, sandbox);
    credentials_end(supervisor->credentials, sandbox, true);
    events_emit(supervisor->artifacts->events, EVENT_PAUSED, sandbox_event(sandbox));
    return 0;
}

void states_drop_paused(struct supervisor *supervisor, const struct digest *manifest)
{
    memory_cache_forget(supervisor->artifacts->memory_cache, manifest->hex);
    supervisor->artifacts->store->has_garbage = true;
}

/* One attempt to make a sandbox run. */
struct start {
    struct supervisor *supervisor;
    struct sandbox *sandbox;
    enum entry entry;
    int64_t epoch;
    bool beside;    /* the sandbox's folder has its only disk, so the VM starts in the next one */
    bool exchanged; /* the two folders have been exchanged */
    struct vm old;  /* the VM that a rollback replaces, which clients use until then; or zeroed */
    struct reseal_report report;
};

/* The connection on which an evicted sandbox's clients are still waiting, or NULL. */
static struct agent_conn *waiting_agent(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    struct error ignored;

    return sandbox->agent && !agent_conn_is_down(sandbox->agent, &ignored)
               ? agent_conn_ref(sandbox->agent)
               : NULL;
}

static int restore_and_reseal(struct start *start, struct capture *from, struct error *err)
{
    struct supervisor *supervisor = start->supervisor;
    struct sandbox *sandbox = start->sandbox;
    bool resumes = start->entry == ENTER_RESUMED;
    g_autofree char *next = start->beside ? folder_next_name(sandbox) : NULL;

    if (sandbox_is_removed(sandbox))
        return error_set(err, ERROR_CONFLICT, "it was removed as it started");
    if (resumes)
        sandbox->vm.agent = waiting_agent(sandbox);

    const struct reseal_options options = {
        .epoch = start->epoch,
        .new_identity = !resumes,
        .unfrozen = resumes && sandbox->record.paused_unfrozen,
        .evicted = resumes && suspend_activity(sandbox).evicted,
        .same_agent = resumes && sandbox->vm.agent,
    };
    if (!sandbox->vm.vmm &&
        boot_restore(supervisor->artifacts->store, &sandbox->vm, next ? next : sandbox->record.id,
                     &sandbox->record.spec, from, supervisor->alarm, err) < 0)
        return -1;

    /* The guest's hooks run during the reseal, and can grow as any workload can. */
    g_mutex_lock(&sandbox->lock);
    if (start->old.vmm)
        sandbox->next_vmm = &sandbox->vm.vmm->process;
    else
        publish_vmm(sandbox);
    g_mutex_unlock(&sandbox->lock);

    int result = reseal_new(supervisor, sandbox, options, &start->report, err);
    g_mutex_lock(&sandbox->lock);
    sandbox->next_vmm = NULL;
    g_mutex_unlock(&sandbox->lock);

    /* The VMM may have been killed just as its reseal ended. */
    if (start->old.vmm && suspend_check_unhurried(sandbox, err) < 0)
        return -1;
    return result;
}

/* Gives the VM's folder the sandbox's name, so that the guest's own flushes suffice from now on. */
static int secure_disk(struct start *start, struct error *err)
{
    const struct sandbox *sandbox = start->sandbox;
    int folders = start->supervisor->artifacts->home->sandboxes;
    bool durable = !sandbox->record.ephemeral;

    if (start->entry == ENTER_ROLLED_BACK &&
        folder_mark_epoch(sandbox->vm.vmm->dir, start->epoch, err) < 0)
        return -1;
    if ((durable && layers_sync(sandbox->vm.vmm->dir, err) < 0) ||
        (start->beside && folder_exchange(start->supervisor, sandbox, err) < 0))
        return -1;
    start->exchanged = start->beside;
    return durable && fsync(folders) < 0 ? error_sys(err, errno, "store its folder") : 0;
}

static void edit_as_running(const struct start *start, struct sandbox_record *record)
{
    bool keeps_end = record->evicted || record->state == SANDBOX_REBOOTING || start->old.vmm;

    if (start->entry == ENTER_NEW) {
        int64_t start_us = clock_monotonic_us();
        g_autofree char *token = text_random_hex(SANDBOX_TOKEN_LENGTH / 2);

        g_strlcpy(record->token, token, sizeof(record->token));
        json_array_append_new(start->report.steps, json_pack("{s:s, s:f}", "name", "tokens", "ms",
                                                             clock_ms_since(start_us)));
    }
    if (!keeps_end)
        record->expires_ms = record->ttl_ms ? clock_wall_ms() + record->ttl_ms : 0;
    record->state = SANDBOX_RUNNING;
    record->epoch = start->epoch;
    record->manifest = (struct digest){ 0 };
    record->evicted = record->paused_unfrozen = record->paused_without_hooks = false;
    g_clear_pointer(&record->reason, g_free);
    g_strlcpy(record->generation, start->sandbox->vm.generation, sizeof(record->generation));
}

/* Other threads may be reading the old report, so it is replaced and never edited. */
static json_t *report_of(const struct start *start, const struct capture *from)
{
    return json_pack("{s:o, s:O, s:O}", "steps", json_copy(start->report.steps), "shared",
                     from->shared, "warnings", start->report.warnings);
}

static void show_report(struct sandbox *sandbox, json_t *report)
{
    LOCKED(&sandbox->lock);
    json_decref(sandbox->record.report);
    sandbox->record.report = report;
}

/* A suspension passes to the new VM, since its cause may be a lease that was lost just now. */
static void replace_old_vm(struct start *start)
{
    struct sandbox *sandbox = start->sandbox;

    g_mutex_lock(&sandbox->lock);
    publish_vm(sandbox);
    sandbox->needs_reseal = false;
    sandbox->restart = RESTART_ROLLBACK;
    g_clear_pointer(&sandbox->kill_reason, g_free);
    g_mutex_unlock(&sandbox->lock);

    suspend_exempt(sandbox, EXEMPT_NOT);
    vm_destroy(&start->old);
}

static int connect_and_thaw(struct start *start, struct error *err)
{
    struct sandbox *sandbox = start->sandbox;

    if (vm_connect(&sandbox->vm, sandbox->network, false, err) < 0)
        return -1;
    if (start->old.vmm)
        replace_old_vm(start);
    network_set_epoch(sandbox->network, start->epoch);
    if (reseal_thaw(start->supervisor, sandbox, &start->report, err) == 0)
        return 0;

    /* The workload may be running, so a sandbox with a past must not go back to it. */
    sandbox->needs_reseal = start->entry != ENTER_NEW;
    return sandbox->needs_reseal ? 0 : -1;
}

/*
 * Once the record says that the sandbox runs, no daemon and no other node resumes the saved state.
 * So what the workload does after the thaw is never done twice.
 */
static int record_and_thaw(struct start *start, const struct capture *from, struct error *err)
{
    struct sandbox *sandbox = start->sandbox;
    AUTO(change_end) struct change change = change_begin(start->supervisor, sandbox);
    struct error later;

    if (change.from == SANDBOX_REMOVED)
        return error_set(err, ERROR_CONFLICT, "it was removed as it started");
    edit_as_running(start, &change.record);
    json_decref(change.record.report);
    change.record.report = report_of(start, from);
    if (change_store(&change, err) < 0)
        return -1;
    if (connect_and_thaw(start, err) < 0) {
        change_end(&change);
        if (change_store_present(start->supervisor, sandbox, &later) < 0)
            log_warn("record sandbox %s: %s", sandbox->record.id, later.message);
        return -1;
    }
    json_decref(change.record.report);
    change.record.report = report_of(start, from); /* now with the thaw */
    change_store_lazily(&change);
    show_report(sandbox, json_incref(change.record.report));

    LOCKED(&sandbox->lock);
    change_apply(&change);
    publish_vm(sandbox);
    return 0;
}

static enum event_type event_of(const struct sandbox *sandbox, enum entry entry,
                                enum sandbox_state from)
{
    if (entry == ENTER_NEW)
        return sandbox->record.parent ? EVENT_FORKED : EVENT_CREATED;
    if (entry == ENTER_ROLLED_BACK)
        return EVENT_ROLLED_BACK;
    return from == SANDBOX_REBOOTING ? EVENT_REBOOTED : EVENT_RESUMED;
}

static void undo_start(struct start *start, const struct capture *from)
{
    struct supervisor *supervisor = start->supervisor;
    struct sandbox *sandbox = start->sandbox;
    struct error err;

    if (start->old.vmm) {
        vm_destroy(&sandbox->vm);
        sandbox->vm = start->old;
    } else {
        show_report(sandbox, report_of(start, from));
        g_mutex_lock(&sandbox->lock);
        withdraw_vmm(sandbox);
        g_mutex_unlock(&sandbox->lock);
        vm_destroy_keeping_agent(&sandbox->vm);
        credentials_end(supervisor->credentials, sandbox, true);
    }
    /* If this fails, the next folder has the sandbox's disk, and the next daemon puts that back. */
    if (start->exchanged && folder_exchange(supervisor, sandbox, &err) < 0) {
        log_warn("sandbox %s: %s", sandbox->record.id, err.message);
        start->beside = false;
    }
}

static int enter_running(struct start start, struct capture *from, struct error *err)
{
    struct supervisor *supervisor = start.supervisor;
    struct sandbox *sandbox = start.sandbox;
    enum sandbox_state state = sandbox_state(sandbox);
    struct digest paused = sandbox->record.manifest;
    AUTO_JSON *steps = json_array();
    AUTO_JSON *warnings = json_copy(from->warnings);

    start.beside = state != SANDBOX_STARTING && !sandbox_state_is_paused(state);
    start.report = (struct reseal_report){ .steps = steps, .warnings = warnings };

    bool failed = restore_and_reseal(&start, from, err) < 0 || secure_disk(&start, err) < 0 ||
                  record_and_thaw(&start, from, err) < 0;
    if (failed)
        undo_start(&start, from);
    if (start.beside)
        folder_remove_next(supervisor, sandbox);
    if (failed)
        return -1;
    suspend_exempt(sandbox, EXEMPT_NOT); /* the agent learns of a suspension during the start */
    capacity_release(sandbox);
    if (paused.hex[0])
        states_drop_paused(supervisor, &paused);
    sandbox->announced = true;
    events_emit(supervisor->artifacts->events, event_of(sandbox, start.entry, state),
                sandbox_event(sandbox));
    if (start.entry == ENTER_REBOOTED && services_start_entrypoint(sandbox, err) < 0)
        log_warn("sandbox %s: %s", sandbox->record.id, err->message);
    return 0;
}

int states_enter_running(struct supervisor *supervisor, struct sandbox *sandbox,
                         struct capture *from, enum entry entry, struct error *err)
{
    const struct start start = { supervisor, sandbox, entry, .epoch = sandbox->record.epoch };

    return enter_running(start, from, err);
}

int states_roll_back(struct supervisor *supervisor, struct sandbox *sandbox, struct capture *from,
                     int64_t epoch, struct error *err)
{
    const struct start start = { supervisor, sandbox, ENTER_ROLLED_BACK, epoch,
                                 .old = sandbox->vm };

    sandbox->vm = (struct vm){ 0 };

    int result = enter_running(start, from, err);
    credentials_end_other_epochs(supervisor->credentials, sandbox);
    return result;
}

/* The row keeps saying "running", so a daemon that dies now leaves the sandbox failed. */
static void enter_rebooting(struct supervisor *supervisor, struct sandbox *sandbox)
{
    g_mutex_lock(&sandbox->lock);
    sandbox_set_state(sandbox, SANDBOX_REBOOTING);
    withdraw_vmm(sandbox);
    sandbox_drop_agent(sandbox);
    sandbox->restart = RESTART_REBOOT;
    g_mutex_unlock(&sandbox->lock);

    vm_destroy(&sandbox->vm);
    eventfd_write(supervisor->alarm, 1);
}

static void lose_vm(struct supervisor *supervisor, struct sandbox *sandbox, struct error *why)
{
    if (sandbox->vm.vmm->rebooted)
        enter_rebooting(supervisor, sandbox);
    else
        states_enter_failed(supervisor, sandbox, why);
}

int states_require_vm(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    struct error why;

    if (sandbox_state(sandbox) == SANDBOX_RUNNING && agent_conn_is_down(sandbox->vm.agent, &why)) {
        vm_explain(&sandbox->vm, &why);
        lose_vm(supervisor, sandbox, &why);
    }
    return sandbox_require_running(sandbox, err);
}

int states_require_running(struct supervisor *supervisor, struct sandbox *sandbox,
                           struct error *err)
{
    if (states_require_vm(supervisor, sandbox, err) < 0 || suspend_check(sandbox, err) < 0)
        return -1;
    return sandbox->needs_reseal ? states_resume_after_capture(supervisor, sandbox, NULL, err) : 0;
}

int states_refuse(const struct supervisor *supervisor, const struct spec *spec, const json_t *risks,
                  enum tolerance tolerance, struct error *err)
{
    if (tolerance == TOLERATE_USUAL && (supervisor->config->allow_shared || !spec->runtime_hooks))
        return 0;
    return risks_refuse(risks, tolerance, err);
}

static void show_warnings(struct sandbox *sandbox, json_t *warnings)
{
    LOCKED(&sandbox->lock);
    AUTO_JSON *old = sandbox->record.report; /* other threads may be reading the old report */

    sandbox->record.report = json_copy(old);
    json_object_set(sandbox->record.report, "warnings", warnings);
}

void states_warn(struct sandbox *sandbox, const char *text)
{
    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };
    g_autofree char *printable = text_printable(text, -1);

    sandbox_copy_record(sandbox, &record);
    log_warn("sandbox %s: %s", record.id, printable);

    AUTO_JSON *warnings = json_copy(json_object_get(record.report, "warnings"));
    json_array_append_new(warnings, json_string(printable));
    show_warnings(sandbox, warnings);
}

int states_resume_after_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                                struct capture *capture, struct error *err)
{
    AUTO_JSON *warnings = capture ? json_incref(capture->warnings) : json_array();
    struct reseal_report report = { .warnings = warnings,
                                    .risks = capture ? capture->shared : NULL };
    uint64_t interrupted = agent_conn_interrupted_calls(sandbox->vm.agent);
    struct error why;

    sandbox->needs_reseal = reseal_same(supervisor, sandbox, GUEST_SAME, &report, &why) < 0;
    if (sandbox->needs_reseal && agent_conn_interrupted_calls(sandbox->vm.agent) != interrupted) {
        *err = why;
        return error_as(err, ERROR_LIMIT);
    }
    if (sandbox->needs_reseal) {
        lose_vm(supervisor, sandbox, &why);
        return sandbox_require_running(sandbox, err);
    }
    show_warnings(sandbox, warnings);
    if (capture && report.spoiled)
        return error_set(err, ERROR_RESEAL_FAILED,
                         "%s; the sandbox runs on with the credentials that it had",
                         report.why_spoiled.message);
    return 0;
}
