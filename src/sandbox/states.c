#include "sandbox/states.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "history/commands.h"
#include "sandbox/capacity.h"
#include "sandbox/change.h"
#include "sandbox/credentials.h"
#include "sandbox/folder.h"
#include "sandbox/recording.h"
#include "sandbox/reseal.h"
#include "sandbox/suspend.h"

#include <sys/eventfd.h>

void states_withdraw_vmm(struct sandbox *sandbox)
{
    suspend_forget(sandbox);
    sandbox->vmm_pid = 0;
    sandbox->jail = 0;
    sandbox->needs_reseal = false;
    sandbox->since_ms = clock_monotonic_ms();
    g_clear_pointer(&sandbox->kill_reason, g_free);
}

void states_publish_vmm(struct sandbox *sandbox)
{
    sandbox->vmm_pid = sandbox->vm.vmm->process.pid;
    sandbox->vmm_pidfd = sandbox->vm.vmm->process.pidfd;
    sandbox->jail = sandbox->vm.vmm->jail;
    vmm_set_meter(sandbox->vm.vmm, sandbox->meter);
}

void states_publish_vm(struct sandbox *sandbox)
{
    if (sandbox->agent != sandbox->vm.agent) {
        sandbox_drop_agent(sandbox);
        sandbox->agent = agent_conn_ref(sandbox->vm.agent);
    }
    states_publish_vmm(sandbox);
    sandbox->since_ms = clock_monotonic_ms();
    sandbox->retry_ms = 0;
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
    states_withdraw_vmm(sandbox);
    sandbox_drop_agent(sandbox);
    g_mutex_unlock(&sandbox->lock);
    change_end(&change);

    vm_destroy(&sandbox->vm);
    capacity_release(sandbox);
    credentials_end(supervisor->credentials, sandbox, false);
    if (!newly_failed)
        return;
    sandbox->announced = true;
    recording_announce(supervisor, sandbox, EVENT_FAILED);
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
    json_decref(paused->stored);
    paused->stored = json_incref(state->stored);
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
    states_withdraw_vmm(sandbox);
    sandbox->stored_bytes = state->memory_bytes;
    sandbox->retry_ms = 0;
    if (!state->eviction)
        sandbox_drop_agent(sandbox);
    g_mutex_unlock(&sandbox->lock);
    change_end(&change);

    vm_destroy_keeping_agent(&sandbox->vm);
    folder_remove(supervisor, sandbox);
    credentials_end(supervisor->credentials, sandbox, true);
    if (!state->with_memory)
        commands_interrupt(sandbox->journal, "the sandbox was paused without its memory");
    recording_announce(supervisor, sandbox, EVENT_PAUSED);
    return 0;
}

char *states_paused_purpose(const struct sandbox *sandbox)
{
    return g_strconcat("paused:", sandbox->record.id, NULL);
}

struct manifest *states_paused_manifest(struct supervisor *supervisor,
                                        const struct sandbox *sandbox, struct error *err)
{
    g_autofree char *purpose = states_paused_purpose(sandbox);

    return manifest_get(supervisor->artifacts->store, sandbox->record.manifest.hex, purpose, err);
}

void states_drop_paused(struct supervisor *supervisor, const struct digest *manifest)
{
    memory_cache_forget(supervisor->artifacts->memory_cache, manifest->hex);
    supervisor->artifacts->store->has_garbage = true;
}

/* The row keeps saying "running", so a daemon that dies now leaves the sandbox failed. */
static void enter_rebooting(struct supervisor *supervisor, struct sandbox *sandbox)
{
    g_mutex_lock(&sandbox->lock);
    sandbox_set_state(sandbox, SANDBOX_REBOOTING);
    states_withdraw_vmm(sandbox);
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

int states_require_guest(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    if (states_require_vm(supervisor, sandbox, err) < 0 || suspend_check(sandbox, err) < 0)
        return -1;
    return sandbox->needs_reseal ? states_resume_after_capture(supervisor, sandbox, NULL, err) : 0;
}

int states_require_running(struct supervisor *supervisor, struct sandbox *sandbox,
                           struct error *err)
{
    if (states_require_guest(supervisor, sandbox, err) < 0)
        return -1;
    return sandbox->ending
               ? error_set(err, ERROR_CONFLICT, "sandbox %s is being removed", sandbox->record.id)
               : 0;
}

int states_refuse(const struct supervisor *supervisor, const struct spec *spec, const json_t *risks,
                  enum tolerance tolerance, struct error *err)
{
    if (tolerance == TOLERATE_USUAL && (supervisor->config->allow_shared || !spec->runtime_hooks))
        return 0;
    return risks_refuse(risks, tolerance, err);
}

void states_relax_disk(struct sandbox *sandbox)
{
    struct error err;

    if (!suspend_is_stopped(sandbox) &&
        throttle_relax(&sandbox->vm.throttle, sandbox->vm.vmm, &err) < 0)
        log_warn("sandbox %s: %s", sandbox->record.id, err.message);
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
