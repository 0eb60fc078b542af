#include "sandbox/states.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/capacity.h"
#include "sandbox/credentials.h"
#include "sandbox/reseal.h"
#include "vm/boot.h"

enum { ROW_DURABLE = 1, ROW_LOCAL = 2 /* the cluster is not told */ };

/* Stores `record`, which is the sandbox's present record or the one that it is about to get. */
static int put_row(struct supervisor *supervisor, struct sandbox *sandbox,
                   const struct sandbox_record *record, int flags, struct error *err)
{
    AUTO_JSON *row = sandbox_record_to_row(record);

    LOCKED(&sandbox->row_lock);
    if (sandbox_is_removed(sandbox))
        return 0;
    if (catalog_put(supervisor->artifacts->catalog, CATALOG_SANDBOXES, row, flags & ROW_DURABLE,
                    err) < 0)
        return -1;
    sandbox->row_is_durable = (flags & ROW_DURABLE) && sandbox_state_is_paused(record->state);
    if ((flags & ROW_LOCAL) || !supervisor->ownership)
        return 0;
    return supervisor->ownership->put(supervisor->ownership, sandbox, record, err);
}

int states_persist(struct supervisor *supervisor, struct sandbox *sandbox, bool durable,
                   struct error *err)
{
    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };

    sandbox_copy_record(sandbox, &record);
    return put_row(supervisor, sandbox, &record, durable ? ROW_DURABLE : 0, err);
}

/* The record that the sandbox will have once its new VM runs. */
static void copy_as_running(struct sandbox *sandbox, struct sandbox_record *out)
{
    sandbox_copy_record(sandbox, out);
    out->state = SANDBOX_RUNNING;
    out->manifest = (struct digest){ 0 };
    out->expires_ms = out->ttl_ms ? clock_wall_ms() + out->ttl_ms : 0;
    g_strlcpy(out->generation, sandbox->vm.generation, sizeof(out->generation));
}

/*
 * Tells the cluster that the sandbox runs, before its workload is thawed. Once this has succeeded,
 * no other node resumes the saved state, even if this node is lost.
 */
static int begin_resume(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    AUTO(sandbox_record_clear) struct sandbox_record running = { 0 };

    copy_as_running(sandbox, &running);

    LOCKED(&sandbox->row_lock);
    if (sandbox_is_removed(sandbox))
        return error_set(err, ERROR_CONFLICT, "it was removed as it started");
    return supervisor->ownership->put(supervisor->ownership, sandbox, &running, err);
}

void states_remove_folder(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error err;

    if (dir_remove(supervisor->artifacts->home->sandboxes, sandbox->record.id, &err) < 0)
        log_warn("%s", err.message);
    store_note_vm_ended(supervisor->artifacts->store);
}

/* Undoes publish_vm. The caller also holds the sandbox's `lock`. */
static void withdraw_vm(struct sandbox *sandbox)
{
    sandbox->vmm_pid = 0;
    sandbox->jail = 0;
    g_clear_pointer(&sandbox->kill_reason, g_free);
    g_clear_pointer(&sandbox->agent, agent_conn_unref);
}

/* Lets threads that do not hold `busy` reach the VM. The caller also holds the sandbox's `lock`. */
static void publish_vm(struct sandbox *sandbox)
{
    sandbox->agent = agent_conn_ref(sandbox->vm.agent);
    sandbox->vmm_pid = sandbox->vm.vmm->process.pid;
    sandbox->vmm_pidfd = sandbox->vm.vmm->process.pidfd;
    sandbox->jail = sandbox->vm.vmm->jail;
}

void states_enter_failed(struct supervisor *supervisor, struct sandbox *sandbox,
                         const struct error *why)
{
    struct error err;

    g_mutex_lock(&sandbox->lock);
    bool newly_failed = sandbox_state_may_change(sandbox->record.state, SANDBOX_FAILED);
    if (newly_failed)
        sandbox_record_fail(&sandbox->record,
                            sandbox->kill_reason ? sandbox->kill_reason : why->message);
    withdraw_vm(sandbox);
    g_mutex_unlock(&sandbox->lock);

    vm_destroy(&sandbox->vm);
    capacity_release(sandbox);
    credentials_end(supervisor->credentials, sandbox, false);
    if (newly_failed)
        events_emit(supervisor->artifacts->events, EVENT_FAILED, sandbox_event(sandbox));
    if (states_persist(supervisor, sandbox, false, &err) < 0)
        log_warn("record sandbox %s: %s", sandbox->record.id, err.message);
}

int states_enter_paused(struct supervisor *supervisor, struct sandbox *sandbox,
                        const struct digest *manifest, bool with_memory, struct error *err)
{
    AUTO(sandbox_record_clear) struct sandbox_record paused = { 0 };

    sandbox_copy_record(sandbox, &paused);
    paused.state = SANDBOX_PAUSED;
    paused.expires_ms = 0;
    paused.manifest = *manifest;
    paused.paused_ms = clock_wall_ms();
    paused.paused_disk_only = !with_memory;

    /* The row comes first. If the daemon dies after it, the next one kills the frozen guest. */
    if (put_row(supervisor, sandbox, &paused, ROW_DURABLE | ROW_LOCAL, err) < 0)
        return -1;

    g_mutex_lock(&sandbox->lock);
    sandbox_set_state(sandbox, SANDBOX_PAUSED);
    sandbox->record.expires_ms = 0;
    sandbox->record.manifest = paused.manifest;
    sandbox->record.paused_ms = paused.paused_ms;
    sandbox->record.paused_disk_only = paused.paused_disk_only;
    withdraw_vm(sandbox);
    g_mutex_unlock(&sandbox->lock);

    sandbox->pause_retry_ms = 0;
    vm_destroy(&sandbox->vm);
    states_remove_folder(supervisor, sandbox);
    credentials_end(supervisor->credentials, sandbox, true);
    events_emit(supervisor->artifacts->events, EVENT_PAUSED, sandbox_event(sandbox));
    return 0;
}

void states_publish_vm(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);

    publish_vm(sandbox);
}

static int commit_running(struct supervisor *supervisor, struct sandbox *sandbox, enum entry entry,
                          struct error *err)
{
    AUTO(sandbox_record_clear) struct sandbox_record running = { 0 };

    /* A row that still said "paused" after a power cut would name a manifest that is collected. */
    copy_as_running(sandbox, &running);
    if (put_row(supervisor, sandbox, &running, entry == ENTER_NEW ? 0 : ROW_DURABLE | ROW_LOCAL,
                err) < 0)
        return -1;

    LOCKED(&sandbox->lock);
    sandbox_set_state(sandbox, SANDBOX_RUNNING);
    sandbox->record.manifest = running.manifest;
    sandbox->record.expires_ms = running.expires_ms;
    g_strlcpy(sandbox->record.generation, running.generation, sizeof(running.generation));
    publish_vm(sandbox);
    return 0;
}

static int restore_and_reseal(struct supervisor *supervisor, struct sandbox *sandbox,
                              struct capture *from, enum entry entry, struct reseal_report *report,
                              struct error *err)
{
    if (sandbox_is_removed(sandbox))
        return error_set(err, ERROR_CONFLICT, "it was removed as it started");
    if (!sandbox->vm.vmm &&
        boot_restore(supervisor->artifacts->store, &sandbox->vm, sandbox->record.id,
                     &sandbox->record.spec, from, supervisor->alarm, err) < 0)
        return -1;
    if (entry != ENTER_NEW && supervisor->ownership && begin_resume(supervisor, sandbox, err) < 0)
        return -1;
    return reseal_new(supervisor, sandbox, entry != ENTER_RESUMED, report, err);
}

static void issue_token(struct sandbox *sandbox, json_t *steps)
{
    int64_t start_us = clock_monotonic_us();
    g_autofree char *token = text_random_hex(SANDBOX_TOKEN_LENGTH / 2);

    LOCKED(&sandbox->lock);
    g_strlcpy(sandbox->record.token, token, sizeof(sandbox->record.token));
    json_array_append_new(
        steps, json_pack("{s:s, s:f}", "name", "tokens", "ms", clock_ms_since(start_us)));
}

int states_enter_running(struct supervisor *supervisor, struct sandbox *sandbox,
                         struct capture *from, enum entry entry, struct error *err)
{
    AUTO_JSON *steps = json_array();
    AUTO_JSON *warnings = json_copy(from->warnings);
    struct reseal_report report = { .steps = steps, .warnings = warnings };
    int result = restore_and_reseal(supervisor, sandbox, from, entry, &report, err);

    if (result == 0 && entry == ENTER_NEW)
        issue_token(sandbox, steps);
    g_mutex_lock(&sandbox->lock);
    json_decref(sandbox->record.report);
    sandbox->record.report =
        json_pack("{s:O, s:O, s:O}", "steps", steps, "shared", from->shared, "warnings", warnings);
    g_mutex_unlock(&sandbox->lock);

    if (result < 0 || commit_running(supervisor, sandbox, entry, err) < 0) {
        vm_destroy(&sandbox->vm);
        credentials_end(supervisor->credentials, sandbox, true);
        return -1;
    }
    capacity_release(sandbox);
    events_emit(supervisor->artifacts->events,
                entry != ENTER_NEW       ? EVENT_RESUMED
                : sandbox->record.parent ? EVENT_FORKED
                                         : EVENT_CREATED,
                sandbox_event(sandbox));
    return 0;
}

int states_require_running(struct supervisor *supervisor, struct sandbox *sandbox,
                           struct error *err)
{
    struct error why;

    if (sandbox_state(sandbox) == SANDBOX_RUNNING && agent_conn_is_down(sandbox->vm.agent, &why)) {
        vm_explain(&sandbox->vm, &why);
        states_enter_failed(supervisor, sandbox, &why);
    }
    AUTO(agent_conn_unrefp) struct agent_conn *agent = sandbox_agent(sandbox, err);
    return agent ? 0 : -1;
}

int states_refuse(const struct supervisor *supervisor, const struct spec *spec, const json_t *risks,
                  enum tolerance tolerance, struct error *err)
{
    if (tolerance == TOLERATE_USUAL && (supervisor->config->allow_shared || !spec->runtime_hooks))
        return 0;
    return risks_refuse(risks, tolerance, err);
}

static json_t *risks_of_scan(struct supervisor *supervisor, const struct sandbox *sandbox,
                             struct reply *scan)
{
    json_t *risks = risks_of_processes(&scan->fields, agent_conn_protocol(sandbox->vm.agent),
                                       sandbox->record.spec.runtime_hooks);

    credentials_list_unrevocable(supervisor->credentials, sandbox, risks);
    return risks;
}

struct capture *states_capture(struct supervisor *supervisor, struct sandbox *sandbox, bool sync,
                               enum tolerance tolerance, struct error *err)
{
    AUTO(reply_clear) struct reply scan = { 0 };
    AUTO_JSON *warnings = json_array();
    struct vm *vm = &sandbox->vm;
    struct error later;

    if (vm->machine.ops->prepare_capture(vm->vmm, err) < 0)
        log_warn("sandbox %s: %s", sandbox->record.id, err->message);
    AUTO(capture_unrefp) struct capture *begun = vm_begin_capture(vm);

    /* Frozen even if a hook fails, so that the after-resume hooks undo what the others began. */
    bool ready =
        reseal_run_hooks(supervisor->config, vm->agent, HOOKS_BEFORE_CAPTURE, warnings, err) == 0;
    int64_t start_us = clock_monotonic_us();
    if (vm_freeze(vm, sync, &scan, ready ? err : &later) < 0 || !ready)
        return NULL;
    log_info("sandbox %s was frozen and scanned in %.1f ms", sandbox->record.id,
             clock_ms_since(start_us));

    AUTO_JSON *risks = risks_of_scan(supervisor, sandbox, &scan);
    if (states_refuse(supervisor, &sandbox->record.spec, risks, tolerance, err) < 0)
        return NULL;

    struct capture *capture = vm_capture(vm, begun, supervisor->artifacts->home->scratch, err);
    if (capture) {
        json_array_extend(capture->shared, risks);
        json_array_extend(capture->warnings, warnings);
    }
    return capture;
}

json_t *states_scan_processes(struct supervisor *supervisor, struct sandbox *sandbox,
                              struct error *err)
{
    AUTO(reply_clear) struct reply scan = { 0 };
    struct error why;

    if (states_require_running(supervisor, sandbox, err) < 0)
        return NULL;

    int frozen = vm_freeze(&sandbox->vm, false, &scan, err);
    if (reseal_uncaptured(sandbox, &why) < 0) {
        states_enter_failed(supervisor, sandbox, &why);
        states_require_running(supervisor, sandbox, err);
        return NULL;
    }
    return frozen < 0 ? NULL : risks_of_scan(supervisor, sandbox, &scan);
}

static void show_warnings(struct sandbox *sandbox, json_t *warnings)
{
    LOCKED(&sandbox->lock);
    AUTO_JSON *old = sandbox->record.report; /* other threads may be reading the old report */

    sandbox->record.report = json_copy(old);
    json_object_set(sandbox->record.report, "warnings", warnings);
}

int states_resume_after_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                                struct capture *capture, struct error *err)
{
    AUTO_JSON *warnings = capture ? json_incref(capture->warnings) : json_array();
    struct reseal_report report = { .warnings = warnings,
                                    .risks = capture ? capture->shared : NULL };
    struct error why;

    if (reseal_same(supervisor, sandbox, GUEST_SAME, &report, &why) < 0) {
        states_enter_failed(supervisor, sandbox, &why);
        return states_require_running(supervisor, sandbox, err);
    }
    show_warnings(sandbox, warnings);
    if (capture && report.spoiled)
        return error_set(err, ERROR_RESEAL_FAILED,
                         "%s; the sandbox runs on with the credentials that it had",
                         report.why_spoiled.message);
    return 0;
}
