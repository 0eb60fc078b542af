#include "sandbox/states.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/capacity.h"
#include "sandbox/credentials.h"
#include "sandbox/reseal.h"

static int record(struct host *host, struct sandbox *sandbox, const json_t *row, struct error *err)
{
    return host->custodian ? host->custodian->record(host->custodian, sandbox, row, err) : 0;
}

enum { ROW_DURABLE = 1, ROW_LOCAL = 2 /* the cluster is not told */ };

static int put_row(struct host *host, struct sandbox *sandbox, json_t *changes, int flags,
                   struct error *err)
{
    AUTO_JSON *row = sandbox_to_row(sandbox);

    json_object_update_new(row, changes);
    LOCKED(&sandbox->recording);
    if (sandbox_is_removed(sandbox))
        return 0;
    if (catalog_put(host->catalog, CATALOG_SANDBOXES, row, flags & ROW_DURABLE, err) < 0)
        return -1;
    sandbox->row_is_durable = (flags & ROW_DURABLE) && json_get_text(row, "manifest");
    return flags & ROW_LOCAL ? 0 : record(host, sandbox, row, err);
}

int states_persist(struct host *host, struct sandbox *sandbox, bool durable, struct error *err)
{
    return put_row(host, sandbox, json_object(), durable ? ROW_DURABLE : 0, err);
}

static json_t *as_running(void)
{
    return json_pack("{s:s, s:n}", "state", sandbox_state_name(SANDBOX_RUNNING), "manifest");
}

/* Once this has succeeded, no node resumes the saved state again, even if this one is lost. */
static int claim_resume(struct host *host, struct sandbox *sandbox, struct error *err)
{
    AUTO_JSON *row = sandbox_to_row(sandbox);

    json_object_update_new(row, as_running());
    LOCKED(&sandbox->recording);
    if (sandbox_is_removed(sandbox))
        return error_set(err, ERROR_CONFLICT, "it was removed as it started");
    return record(host, sandbox, row, err);
}

void states_remove_folder(struct host *host, struct sandbox *sandbox)
{
    struct error err;

    if (dir_remove(host->home->sandboxes, sandbox->id, &err) < 0)
        log_warn("%s", err.message);
    if (host->has_pinned_layers)
        host->has_garbage = true;
}

/* The caller also holds the sandbox's `lock`. */
static void withdraw(struct sandbox *sandbox)
{
    sandbox->vmm_pid = 0;
    g_clear_pointer(&sandbox->kill_reason, g_free);
    sandbox->jail = 0;
    g_clear_pointer(&sandbox->agent, agent_conn_unref);
}

void states_enter_failed(struct host *host, struct sandbox *sandbox, const struct error *why)
{
    struct error err;

    g_mutex_lock(&sandbox->lock);
    bool news = !sandbox->removed;
    if (news) {
        /* One that never ran gives its name back, so that the same command can be tried again. */
        if (sandbox->state == SANDBOX_RESEALING)
            g_clear_pointer(&sandbox->name, g_free);
        sandbox->state = SANDBOX_FAILED;
        sandbox->reason =
            text_printable(sandbox->kill_reason ? sandbox->kill_reason : why->message, -1);
        sandbox->expires_ms = clock_wall_ms() + SANDBOX_FAILED_KEEP_MS;
    }
    sandbox->token[0] = '\0';
    withdraw(sandbox);
    g_mutex_unlock(&sandbox->lock);

    vm_destroy(&sandbox->vm);
    capacity_settle(sandbox);
    credentials_end(host->credentials, sandbox, false);
    if (news)
        events_emit(host->events, EVENT_FAILED, sandbox_event(sandbox));
    if (states_persist(host, sandbox, false, &err) < 0)
        log_warn("record sandbox %s: %s", sandbox->id, err.message);
}

int states_enter_paused(struct host *host, struct sandbox *sandbox, const char *manifest,
                        bool with_memory, struct error *err)
{
    g_mutex_lock(&sandbox->lock);
    sandbox->paused_ms = clock_wall_ms();
    sandbox->paused_disk_only = !with_memory;
    g_mutex_unlock(&sandbox->lock);

    /* The row first. If we die after it, the next daemon kills the VMM, whose workload is frozen.
     */
    if (put_row(host, sandbox,
                json_pack("{s:s, s:s, s:i}", "state", sandbox_state_name(SANDBOX_PAUSED),
                          "manifest", manifest, "expires_ms", 0),
                ROW_DURABLE | ROW_LOCAL, err) < 0)
        return -1;

    g_mutex_lock(&sandbox->lock);
    sandbox->state = SANDBOX_PAUSED;
    sandbox->expires_ms = 0;
    g_strlcpy(sandbox->manifest.hex, manifest, sizeof(sandbox->manifest.hex));
    withdraw(sandbox);
    g_mutex_unlock(&sandbox->lock);

    vm_destroy(&sandbox->vm);
    states_remove_folder(host, sandbox);
    credentials_end(host->credentials, sandbox, true);
    events_emit(host->events, EVENT_PAUSED, sandbox_event(sandbox));
    return 0;
}

void states_publish(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    sandbox->agent = agent_conn_ref(sandbox->vm.agent);
    sandbox->vmm_pid = sandbox->vm.vmm->process.pid;
    sandbox->vmm_pidfd = sandbox->vm.vmm->process.pidfd;
    sandbox->jail = sandbox->vm.vmm->jail;
    sandbox->state = SANDBOX_RUNNING;
    sandbox->manifest.hex[0] = '\0';
}

static int restore_and_reseal(struct host *host, struct sandbox *sandbox, struct capture *from,
                              enum entry entry, struct reseal_report *report, struct error *err)
{
    if (sandbox_is_removed(sandbox))
        return error_set(err, ERROR_CONFLICT, "it was removed as it started");
    if (!sandbox->vm.vmm &&
        host_restore(host, &sandbox->vm, sandbox->id, &sandbox->spec, from, err) < 0)
        return -1;
    if (entry != ENTER_NEW && host->custodian && claim_resume(host, sandbox, err) < 0)
        return -1;
    return reseal_new(host, sandbox, entry != ENTER_RESUMED, report, err);
}

static void issue_token(struct sandbox *sandbox, json_t *steps)
{
    int64_t start_us = clock_monotonic_us();
    g_autofree char *token = text_random_hex(SANDBOX_TOKEN_LENGTH / 2);

    LOCKED(&sandbox->lock);
    g_strlcpy(sandbox->token, token, sizeof(sandbox->token));
    json_array_append_new(
        steps, json_pack("{s:s, s:f}", "name", "tokens", "ms", clock_ms_since(start_us)));
}

int states_enter_running(struct host *host, struct sandbox *sandbox, struct capture *from,
                         enum entry entry, struct error *err)
{
    AUTO_JSON *steps = json_array();
    AUTO_JSON *warnings = json_copy(from->warnings);
    struct reseal_report report = { .steps = steps, .warnings = warnings };
    int result = restore_and_reseal(host, sandbox, from, entry, &report, err);

    if (result == 0 && entry == ENTER_NEW)
        issue_token(sandbox, steps);
    g_mutex_lock(&sandbox->lock);
    json_decref(sandbox->report);
    sandbox->report =
        json_pack("{s:O, s:O, s:O}", "steps", steps, "shared", from->shared, "warnings", warnings);
    if (result == 0 && !sandbox->expires_ms && sandbox->ttl_ms)
        sandbox->expires_ms = clock_wall_ms() + sandbox->ttl_ms;
    g_mutex_unlock(&sandbox->lock);

    /* A row that still said "paused" after a power cut would name a manifest that is collected. */
    if (result == 0)
        result = put_row(host, sandbox, as_running(),
                         entry == ENTER_NEW ? 0 : ROW_DURABLE | ROW_LOCAL, err);
    if (result < 0) {
        vm_destroy(&sandbox->vm);
        credentials_end(host->credentials, sandbox, true);
        return -1;
    }
    states_publish(sandbox);
    capacity_settle(sandbox);
    events_emit(host->events,
                entry != ENTER_NEW ? EVENT_RESUMED
                : sandbox->parent  ? EVENT_FORKED
                                   : EVENT_CREATED,
                sandbox_event(sandbox));
    return 0;
}

int states_require_running(struct host *host, struct sandbox *sandbox, struct error *err)
{
    struct error why;

    if (sandbox_state(sandbox) == SANDBOX_RUNNING && !sandbox_is_removed(sandbox) &&
        agent_conn_is_down(sandbox->vm.agent, &why)) {
        vm_explain(&sandbox->vm, &why);
        states_enter_failed(host, sandbox, &why);
    }
    AUTO(agent_conn_unrefp) struct agent_conn *agent = sandbox_agent(sandbox, err);
    return agent ? 0 : -1;
}

int states_refuse(const struct host *host, const struct spec *spec, const json_t *risks,
                  enum tolerance tolerance, struct error *err)
{
    if (tolerance == TOLERATE_USUAL && (host->config.allow_shared || !spec->runtime_hooks))
        return 0;
    return risks_refuse(risks, tolerance, err);
}

static json_t *read_survey(struct host *host, const struct sandbox *sandbox, struct reply *survey)
{
    json_t *risks = risks_of_processes(&survey->fields, agent_conn_protocol(sandbox->vm.agent),
                                       sandbox->spec.runtime_hooks);

    credentials_list_unrevocable(host->credentials, sandbox, risks);
    return risks;
}

struct capture *states_capture(struct host *host, struct sandbox *sandbox, bool sync,
                               enum tolerance tolerance, struct error *err)
{
    AUTO(reply_clear) struct reply survey = { 0 };
    AUTO_JSON *warnings = json_array();
    struct vm *vm = &sandbox->vm;
    struct error later;

    if (vm->machine.ops->prepare_capture(vm->vmm, err) < 0)
        log_warn("sandbox %s: %s", sandbox->id, err->message);
    AUTO(capture_unrefp) struct capture *begun = vm_begin_capture(vm);

    /* Frozen even if a hook fails, so that the after-resume hooks undo what the others began. */
    bool ready = reseal_run_hooks(host, vm->agent, HOOKS_BEFORE_CAPTURE, warnings, err) == 0;
    int64_t start_us = clock_monotonic_us();
    if (vm_freeze(vm, sync, &survey, ready ? err : &later) < 0 || !ready)
        return NULL;
    log_info("sandbox %s was frozen and surveyed in %.1f ms", sandbox->id,
             clock_ms_since(start_us));

    AUTO_JSON *risks = read_survey(host, sandbox, &survey);
    if (states_refuse(host, &sandbox->spec, risks, tolerance, err) < 0)
        return NULL;

    struct capture *capture = vm_capture(vm, begun, host->home->scratch, err);
    if (capture) {
        json_array_extend(capture->shared, risks);
        json_array_extend(capture->warnings, warnings);
    }
    return capture;
}

json_t *states_survey(struct host *host, struct sandbox *sandbox, struct error *err)
{
    AUTO(reply_clear) struct reply survey = { 0 };
    struct error why;

    if (states_require_running(host, sandbox, err) < 0)
        return NULL;

    int frozen = vm_freeze(&sandbox->vm, false, &survey, err);
    if (reseal_uncaptured(sandbox, &why) < 0) {
        states_enter_failed(host, sandbox, &why);
        states_require_running(host, sandbox, err);
        return NULL;
    }
    return frozen < 0 ? NULL : read_survey(host, sandbox, &survey);
}

static void show_warnings(struct sandbox *sandbox, json_t *warnings)
{
    LOCKED(&sandbox->lock);
    AUTO_JSON *old = sandbox->report; /* which other threads may be reading */

    sandbox->report = json_copy(old);
    json_object_set(sandbox->report, "warnings", warnings);
}

int states_resume_after_capture(struct host *host, struct sandbox *sandbox, struct capture *capture,
                                struct error *err)
{
    AUTO_JSON *warnings = capture ? json_incref(capture->warnings) : json_array();
    struct reseal_report report = { .warnings = warnings,
                                    .risks = capture ? capture->shared : NULL };
    struct error why;

    if (reseal_same(host, sandbox, GUEST_SAME, &report, &why) < 0) {
        states_enter_failed(host, sandbox, &why);
        return states_require_running(host, sandbox, err);
    }
    show_warnings(sandbox, warnings);
    if (capture && report.spoiled)
        return error_set(err, ERROR_RESEAL_FAILED,
                         "%s; the sandbox runs on with the credentials that it had",
                         report.why_spoiled.message);
    return 0;
}
