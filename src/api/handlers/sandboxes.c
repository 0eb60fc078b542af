/* The routes that create and control a sandbox. ramet's own fields are under "ramet". */
#include "api/handlers/fields.h"
#include "api/handlers/handlers.h"
#include "api/handlers/idempotency.h"
#include "api/handlers/network.h"
#include "api/handlers/views.h"
#include "artifacts/images.h"
#include "audit/audit.h"
#include "audit/doctor.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/capacity.h"
#include "sandbox/key_limits.h"
#include "sandbox/lifecycle.h"
#include "sandbox/pause.h"
#include "sandbox/pool.h"
#include "sandbox/recording.h"
#include "sandbox/services.h"
#include "sandbox/spares.h"
#include "sandbox/suspend.h"
#include "sandbox/volume_commit.h"
#include "template/steps.h"

enum { DEFAULT_REFRESH_S = 15, REFRESH_MAX_S = 3600 };

/* Ignoring an unsupported field would let a caller believe that the field is in force. */
static int refuse_unsupported(const json_t *body, struct error *err)
{
    const json_t *value = json_object_get(body, "iam");
    bool switched_off = json_is_false(json_object_get(value, "enabled"));

    if (json_is_true(value) || json_array_size(value) > 0 ||
        (json_object_size(value) > 0 && !switched_off))
        return error_set(err, ERROR_UNSUPPORTED, "ramet does not support iam");
    return 0;
}

static int read_policy(const json_t *body, struct ttl_policy *policy, struct error *err)
{
    bool keeps_memory = true;
    json_t *resume = NULL;

    if (json_field_flag(body, "autoPause", &policy->pauses, err) < 0 ||
        json_field_flag(body, "autoPauseMemory", &keeps_memory, err) < 0 ||
        (!json_is_false(json_object_get(body, "autoResume")) &&
         json_field_object(body, "autoResume", &resume, err) < 0) ||
        json_field_flag(resume, "enabled", &policy->auto_resume, err) < 0)
        return -1;
    policy->drops_memory = !keeps_memory;
    if (policy->drops_memory && policy->auto_resume)
        return error_set(err, ERROR_INVALID,
                         "autoResume needs autoPauseMemory: a request does not "
                         "boot a sandbox from its disk");
    return 0;
}

static int read_create(const json_t *body, struct create_request *create, bool *set_up,
                       struct error *err)
{
    struct spec_request *spec = &create->spec;
    bool runtime_hooks = true;
    bool init = false;
    int64_t memory_mib = 0;
    json_t *own = NULL;

    if (refuse_unsupported(body, err) < 0 || json_field_object(body, "ramet", &own, err) < 0 ||
        json_field_text(body, "templateID", &spec->from, err) < 0 ||
        json_field_int(body, "cpuCount", 1, VMM_MAX_CPUS, &spec->cpus, err) < 0 ||
        json_field_int(body, "memoryMB", 1, INT32_MAX, &memory_mib, err) < 0 ||
        read_policy(body, &create->policy, err) < 0 ||
        fields_read_retention(body, &create->retention_ms, err) < 0 ||
        json_field_map(body, "metadata", &spec->labels, err) < 0 ||
        json_field_map(body, "envVars", &spec->env, err) < 0 ||
        fields_read_timeout(body, DEFAULT_TIMEOUT_S, &create->ttl_ms, err) < 0)
        return -1;
    create->mounts = json_object_get(body, "volumeMounts");
    spec->memory_bytes = memory_mib * (int64_t)MIB;
    if (json_field_text(own, "name", &create->name, err) < 0 ||
        json_field_text(own, "manifest", &create->manifest, err) < 0 ||
        json_field_text(own, "kernel", &spec->kernel, err) < 0 ||
        spec_read_machine(own, spec, err) < 0 || rates_read(own, &spec->rates, err) < 0 ||
        json_field_int(own, "ttl_ms", 0, TTL_MAX_S * 1000, &create->ttl_ms, err) < 0 ||
        json_field_flag(own, "boot_disk", &spec->boot_disk, err) < 0 ||
        json_field_flag(own, "bound", &create->ephemeral, err) < 0 ||
        json_field_flag(own, "runtime_hooks", &runtime_hooks, err) < 0 ||
        json_field_flag(own, "init", &init, err) < 0 ||
        json_field_flag(own, "entrypoint", &spec->entrypoint, err) < 0 ||
        json_field_texts(own, "arguments", &spec->arguments, err) < 0 ||
        json_field_texts(own, "credentials", &spec->credentials, err) < 0)
        return -1;
    if (json_array_size(spec->arguments) > 0 && !spec->entrypoint)
        return error_set(err, ERROR_INVALID, "arguments are for an entrypoint, and need that flag");
    spec->no_runtime_hooks = !runtime_hooks;
    spec->init = init ? INIT_REQUIRED : INIT_NONE;
    spec->no_init = json_is_false(json_object_get(own, "init"));
    return json_field_flag(own, "setup", set_up, err);
}

static json_t *make_sandbox(struct request *request, const char *attempt, struct error *err)
{
    const struct progress quiet = { .hangup_fd = attempt ? -1 : request->socket };
    struct create_request create = { .tenant = request_tenant(request),
                                     .spec.from = DEFAULT_IMAGE,
                                     .spec.rates = request->supervisor->config->rates,
                                     .attempt = attempt,
                                     .progress = &quiet };
    AUTO_JSON *notes = json_array();
    struct create_result result = { .origin.notes = notes };
    const struct cluster *cluster = request->service->cluster;
    bool set_up = true;
    AUTO_JSON *network = create.network = network_from_create(request->json, &create.inherits, err);

    if (!network || fields_read_node(request, &(const char *){ NULL }, err) < 0 ||
        (cluster && cluster_refuse_drained(cluster, err) < 0) ||
        read_create(request->json, &create, &set_up, err) < 0 ||
        request_source_name(request, &create.spec.from, err) < 0)
        return NULL;
    create.name = request_new_name(request, create.name);

    struct sandbox *sandbox = lifecycle_create(request->supervisor, &create, &result, err);
    if (!sandbox && err->kind == ERROR_NOT_SET_UP && set_up &&
        images_setup(request->artifacts, false, &quiet, err) == 0)
        sandbox = lifecycle_create(request->supervisor, &create, &result, err);
    if (!sandbox) {
        capacity_invite_to_wait(request->supervisor, 1, err);
        return NULL;
    }
    request->sandbox = sandbox;

    AUTO_JSON *template_start = result.start;
    if (template_start &&
        start_again(request->supervisor, sandbox, template_start, &quiet, err) < 0) {
        lifecycle_remove(request->supervisor, sandbox, "its template could not be started");
        return NULL;
    }
    if (wait_hung_up(quiet.hangup_fd)) {
        lifecycle_remove(request->supervisor, sandbox, "its client went away");
        error_set(err, ERROR_CANCELLED, "the client went away");
        return NULL;
    }
    if (create.ephemeral)
        request_add_ephemeral(request, sandbox);
    if (sandbox->record.spec.machine.accel == ACCEL_TCG)
        json_array_append_new(notes, json_string(EMULATION_NOTICE));

    const char *start = result.origin.booted ? "boot" : result.pooled ? "pool" : "restore";
    json_t *view = view_sandbox(request, sandbox);
    json_object_update_new(
        json_object_get(view, "ramet"),
        json_pack("{s:s, s:O, s:o*}", "start", start, "notes", notes, "entrypoint_pid",
                  result.entrypoint_pid ? json_integer(result.entrypoint_pid) : NULL));
    return view;
}

int handle_create(struct request *request, struct error *err)
{
    return idempotency_reply(request, make_sandbox, err);
}

int handle_pool_list(struct request *request, struct error *err)
{
    (void)err;
    return reply_json(request, MHD_HTTP_OK, pool_list(request->supervisor->pool));
}

/* The body is that of a create, with a count. */
int handle_pool_set(struct request *request, struct error *err)
{
    struct create_request create = { .spec.from = DEFAULT_IMAGE };
    int64_t count = 0;
    bool set_up;

    if (read_create(request->json, &create, &set_up, err) < 0 ||
        json_field_int(request->json, "count", 0, POOL_MAX_READY, &count, err) < 0 ||
        pool_set(request->supervisor->pool, &create.spec, (int)count, err) < 0)
        return -1;
    return handle_pool_list(request, err);
}

int handle_spares(struct request *request, struct error *err)
{
    const struct spares_totals totals = spares_totals(request->supervisor->spares);

    (void)err;
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:I, s:I, s:I}", "ready", (json_int_t)totals.ready, "target",
                                (json_int_t)totals.target, "host_memory_bytes",
                                (json_int_t)totals.private_bytes));
}

int handle_spares_clear(struct request *request, struct error *err)
{
    spares_clear(request->supervisor->spares);
    return handle_spares(request, err);
}

/* To E2B's clients, a sandbox that has failed does not exist. */
static int as_missing(struct error *err)
{
    return error_as(err, err->kind == ERROR_NOT_RUNNING ? ERROR_NOT_FOUND : err->kind);
}

/* E2B's own calls must not tell its clients that a failed sandbox is alive. */
static int refuse_failed(struct sandbox *sandbox, struct error *err)
{
    if (sandbox_state(sandbox) != SANDBOX_FAILED)
        return 0;
    return sandbox_require_running(sandbox, err);
}

/* E2B can resize a sandbox as it resumes. In ramet, the size and the policy never change. */
static int refuse_changes(const json_t *body, const struct sandbox *sandbox, struct error *err)
{
    const struct machine *machine = &sandbox->record.spec.machine;
    int64_t cpus = machine->cpus;
    int64_t memory_mib = (int64_t)(machine->memory_bytes / MIB);
    bool pauses = sandbox->record.policy.pauses;

    if (json_field_int(body, "cpuCount", 1, INT32_MAX, &cpus, err) < 0 ||
        json_field_int(body, "memoryMB", 1, INT32_MAX, &memory_mib, err) < 0 ||
        json_field_flag(body, "autoPause", &pauses, err) < 0)
        return -1;
    if (cpus != machine->cpus || (uint64_t)memory_mib * MIB != machine->memory_bytes ||
        pauses != sandbox->record.policy.pauses)
        return error_set(err, ERROR_UNSUPPORTED,
                         "ramet does not support changing cpuCount, memoryMB "
                         "or autoPause; create a sandbox from a disk-only snapshot of this one");
    return 0;
}

/* Returns 1 if the sandbox was resumed, and 0 if it was running. */
static int connect_to(struct request *request, struct error *err)
{
    bool with_memory = true;
    bool keep_ttl = false;
    json_t *own = NULL;
    int64_t ttl_ms;

    if (fields_read_timeout(request->json, DEFAULT_TIMEOUT_S, &ttl_ms, err) < 0 ||
        fields_read_node(request, &(const char *){ NULL }, err) < 0 ||
        refuse_changes(request->json, request->sandbox, err) < 0 ||
        json_field_flag(request->json, "memory", &with_memory, err) < 0 ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_flag(own, "keep_ttl", &keep_ttl, err) < 0)
        return -1;

    /* Only the evictor can make room for a sandbox that it has evicted. */
    bool awaited = with_memory && suspend_activity(request->sandbox).evicted;
    if (awaited && suspend_await(request->sandbox, request->socket, err) < 0)
        return -1;

    AUTO(sandbox_record_clear) struct sandbox_record before = { 0 };
    sandbox_copy_record(request->sandbox, &before);

    if (!request->key)
        key_limits_exempt(request->supervisor, request->sandbox);

    int resumed = pause_resume(request->supervisor, request->sandbox, !with_memory, err);
    /* The sandbox contains a user's work, so it runs on whatever becomes of its services. */
    if (resumed > 0 && (!with_memory || before.paused_disk_only) &&
        services_await_init(request->sandbox, request->socket, NULL, err) < 0)
        log_warn("sandbox %s: %s", before.id, err->message);
    if (resumed < 0 || (!keep_ttl && lifecycle_set_ttl(request->supervisor, request->sandbox,
                                                       ttl_ms, true, err) < 0))
        return as_missing(err);
    return resumed || awaited;
}

int handle_connect(struct request *request, struct error *err)
{
    int resumed = request_sandbox(request, err) ? connect_to(request, err) : -1;

    if (resumed < 0)
        return -1;
    return reply_json(request, resumed ? MHD_HTTP_CREATED : MHD_HTTP_OK,
                      view_sandbox(request, request->sandbox));
}

int handle_resume(struct request *request, struct error *err)
{
    if (!request_sandbox(request, err))
        return -1;

    /* Of two racing resumes, the loser finds the sandbox running only after waiting for `busy`. */
    int resumed = sandbox_state(request->sandbox) == SANDBOX_RUNNING ? 0 : connect_to(request, err);
    if (resumed <= 0)
        return resumed < 0 ? -1
                           : error_set(err, ERROR_CONFLICT, "sandbox %s is already running",
                                       request->sandbox->record.id);
    return reply_json(request, MHD_HTTP_CREATED, view_sandbox(request, request->sandbox));
}

int handle_refresh(struct request *request, struct error *err)
{
    int64_t seconds = DEFAULT_REFRESH_S;

    if (!request_sandbox(request, err) ||
        json_field_int(request->json, "duration", 0, REFRESH_MAX_S, &seconds, err) < 0)
        return -1;
    if (refuse_failed(request->sandbox, err) < 0 ||
        lifecycle_set_ttl(request->supervisor, request->sandbox, MAX(seconds * 1000, 1), true,
                          err) < 0)
        return as_missing(err);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_retention(struct request *request, struct error *err)
{
    int64_t retention_ms;

    if (!request_sandbox(request, err) ||
        fields_read_retention(request->json, &retention_ms, err) < 0)
        return -1;
    if (refuse_failed(request->sandbox, err) < 0 ||
        lifecycle_set_retention(request->supervisor, request->sandbox, retention_ms, err) < 0)
        return as_missing(err);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_timeout(struct request *request, struct error *err)
{
    json_t *own = NULL;
    int64_t ttl_ms;

    if (!request_sandbox(request, err) ||
        fields_read_timeout(request->json, TIMEOUT_REQUIRED, &ttl_ms, err) < 0 ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_int(own, "ttl_ms", 0, TTL_MAX_S * 1000, &ttl_ms, err) < 0)
        return -1;
    if ((!own && refuse_failed(request->sandbox, err) < 0) ||
        lifecycle_set_ttl(request->supervisor, request->sandbox, ttl_ms, false, err) < 0)
        return as_missing(err);

    json_t *fields = sandbox_event(request->sandbox);
    int64_t end_ms = sandbox_end_ms(request->sandbox);
    g_autofree char *end = end_ms ? text_timestamp(end_ms) : NULL;
    json_object_set_new(fields, "expires_at", json_string(end));
    events_emit(request->artifacts->events, EVENT_UPDATED, fields);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_pause(struct request *request, struct error *err)
{
    bool with_memory = true;

    if (!request_sandbox(request, err) ||
        json_field_flag(request->json, "memory", &with_memory, err) < 0)
        return -1;
    recording_catch_up(request->sandbox);
    if (pause_within_quota(request->supervisor, request->sandbox, with_memory, err) < 0)
        return as_missing(err);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_info(struct request *request, struct error *err)
{
    if (!request_sandbox(request, err))
        return -1;

    AUTO(sandbox_info_freep) struct sandbox_info *info = sandbox_inspect(request->sandbox);
    enum sandbox_state state = info->record.state;
    if (state == SANDBOX_REMOVED || !view_state_wanted(request, state))
        return error_set(err, ERROR_NOT_FOUND, "sandbox %s was not found: its state is '%s'",
                         request->sandbox->record.id, sandbox_state_name(state));

    json_t *view = view_info(info);
    view_add_access(request, view, info->record.token);
    return reply_json(request, MHD_HTTP_OK, view);
}

static void teardown_after_reply(void *data)
{
    const struct request *request = data;

    lifecycle_teardown(request->supervisor, request->sandbox);
}

/* Returns as lifecycle_unregister does. */
static int commit_and_unregister(struct request *request, struct error *err)
{
    if (!request_query_flag(request, "discard") &&
        volume_commit_last(request->supervisor, request->sandbox, err) < 0)
        return error_set(
            err, err->kind,
            "%s; the sandbox is kept, and 'ramet rm --discard' removes it without that",
            err->message);
    /* Once the client has its answer, no node may count the sandbox for a volume or a quota. */
    const struct sandbox_record *record = &request->sandbox->record;
    if ((!record->ephemeral || record->spec.mounts || record->tenant) &&
        lifecycle_remove_from_cluster(request->supervisor, request->sandbox, err) < 0)
        return -1;
    return lifecycle_unregister(request->supervisor, request->sandbox, "it was removed", err);
}

int handle_kill(struct request *request, struct error *err)
{
    if (!request_sandbox(request, err))
        return -1;

    int unregistered = commit_and_unregister(request, err);
    if (unregistered < 0) {
        volume_commit_reopen(request->supervisor, request->sandbox);
        return -1;
    }

    /*
     * No later daemon would bring an ephemeral sandbox back, so its client need not wait for the
     * teardown.
     */
    if (unregistered && request->sandbox->record.ephemeral) {
        request->state = request;
        request->free_state = teardown_after_reply;
    } else if (unregistered) {
        lifecycle_teardown(request->supervisor, request->sandbox);
    }
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_sandbox_audit(struct request *request, struct error *err)
{
    json_t *report =
        request_sandbox(request, err) && suspend_await(request->sandbox, request->socket, err) == 0
            ? audit_sandbox(request->supervisor, request->sandbox, err)
            : NULL;

    return report ? reply_json(request, MHD_HTTP_OK, report) : -1;
}

int handle_logs(struct request *request, struct error *err)
{
    if (!request_sandbox(request, err))
        return -1;

    /* A sandbox that failed before it had a folder has empty logs. */
    AUTO(closep)
    int dir = dir_open(request->artifacts->home->sandboxes, request->sandbox->record.id, err);
    g_autofree char *console = vmm_console_text(dir);
    g_autofree char *vmm = vmm_log_text(dir);
    enum sandbox_state state = sandbox_state(request->sandbox);
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:s, s:s, s:b}", "console", console, "vmm", vmm, "ended",
                                state != SANDBOX_STARTING && state != SANDBOX_RUNNING &&
                                    state != SANDBOX_REBOOTING));
}
