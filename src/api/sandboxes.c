/* The control plane's routes for one sandbox. What E2B's bodies lack is under "ramet" in them. */
#include "api/failure.h"
#include "api/network.h"
#include "api/routes.h"
#include "api/views.h"
#include "sandbox/doctor.h"
#include "sandbox/library.h"
#include "sandbox/lifecycle.h"
#include "sandbox/pool.h"

#define TTL_MAX_S (INT64_C(3650) * 86400)

enum { DEFAULT_TIMEOUT_S = 300, DEFAULT_FORK_TIMEOUT_S = 15 };

/* E2B's `timeout`, in seconds. There, 0 ends a sandbox at once; here 0 means never. */
static int read_timeout(const json_t *body, int64_t fallback_s, int64_t *ttl_ms, struct error *err)
{
    int64_t seconds = fallback_s;

    if (json_field_int(body, "timeout", 0, TTL_MAX_S, &seconds, err) < 0)
        return -1;
    if (seconds < 0)
        return error_set(err, ERROR_INVALID, "timeout is required");
    *ttl_ms = MAX(seconds * 1000, 1);
    return 0;
}

/* Silence would let a caller believe in something that is not in force. */
static int refuse_unsupported(const json_t *body, struct error *err)
{
    static const char *const fields[] = { "autoResume", "volumeMounts", "mcp", "iam" };

    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const json_t *value = json_object_get(body, fields[i]);
        bool switched_off = json_is_false(json_object_get(value, "enabled"));

        if (json_is_true(value) || json_array_size(value) > 0 ||
            (json_object_size(value) > 0 && !switched_off))
            return error_set(err, ERROR_UNSUPPORTED, "ramet does not support %s", fields[i]);
    }
    return 0;
}

static int read_create(const json_t *body, struct create_request *create, bool *set_up,
                       struct error *err)
{
    struct profile_request *profile = &create->profile;
    bool runtime_hooks = true;
    json_t *own = NULL;

    if (json_is_false(json_object_get(body, "autoPauseMemory")))
        return error_set(err, ERROR_UNSUPPORTED, "ramet does not support autoPauseMemory: false");
    if (refuse_unsupported(body, err) < 0 || json_field_object(body, "ramet", &own, err) < 0 ||
        json_field_text(body, "templateID", &profile->from, err) < 0 ||
        json_field_flag(body, "autoPause", &create->pause_on_ttl, err) < 0 ||
        json_field_map(body, "metadata", &profile->labels, err) < 0 ||
        json_field_map(body, "envVars", &profile->env, err) < 0 ||
        read_timeout(body, DEFAULT_TIMEOUT_S, &create->ttl_ms, err) < 0)
        return -1;
    if (json_field_text(own, "name", &create->name, err) < 0 ||
        json_field_text(own, "kernel", &profile->kernel, err) < 0 ||
        json_field_text(own, "vmm", &profile->vmm, err) < 0 ||
        json_field_text(own, "accel", &profile->accel, err) < 0 ||
        json_field_int(own, "cpus", 1, VMM_MAX_CPUS, &profile->cpus, err) < 0 ||
        json_field_int(own, "memory_bytes", 1, INT64_MAX / 2, &profile->memory_bytes, err) < 0 ||
        json_field_int(own, "disk_bytes", 1, INT64_MAX / 2, &profile->disk_bytes, err) < 0 ||
        json_field_int(own, "ttl_ms", 0, TTL_MAX_S * 1000, &create->ttl_ms, err) < 0 ||
        json_field_flag(own, "boot_disk", &profile->boot_disk, err) < 0 ||
        json_field_flag(own, "bound", &create->bound, err) < 0 ||
        json_field_flag(own, "runtime_hooks", &runtime_hooks, err) < 0 ||
        json_field_texts(own, "credentials", &profile->credentials, err) < 0)
        return -1;
    profile->no_runtime_hooks = !runtime_hooks;
    return json_field_flag(own, "setup", set_up, err);
}

int handle_create(struct request *request, struct error *err)
{
    const struct progress quiet = { .hangup_fd = request->socket };
    struct create_request create = { .profile.from = DEFAULT_IMAGE };
    AUTO_JSON *notes = json_array();
    struct create_result result = { .origin.notes = notes };
    bool set_up = true;
    AUTO_JSON *network = create.network = network_from_create(request->json, err);

    if (!network || read_create(request->json, &create, &set_up, err) < 0)
        return -1;
    struct sandbox *sandbox = lifecycle_create(request->host, &create, &result, err);
    if (!sandbox && err->kind == ERROR_NOT_SET_UP && set_up &&
        library_setup(request->host, false, &quiet, err) == 0)
        sandbox = lifecycle_create(request->host, &create, &result, err);
    if (!sandbox)
        return -1;
    request->sandbox = sandbox;

    if (wait_hung_up(request->socket)) {
        lifecycle_remove(request->host, sandbox, "its client went away");
        return error_set(err, ERROR_CANCELLED, "the client went away");
    }
    if (create.bound)
        request_bind(request, sandbox);
    if (sandbox->profile.machine.accel == ACCEL_TCG)
        json_array_append_new(notes, json_string(EMULATION_NOTICE));

    const char *start = result.origin.booted ? "boot" : result.pooled ? "pool" : "restore";
    json_t *view = view_sandbox(sandbox);
    json_object_update_new(json_object_get(view, "ramet"),
                           json_pack("{s:s, s:O}", "start", start, "notes", notes));
    return reply_json(request, MHD_HTTP_CREATED, view);
}

/* To E2B's clients, a sandbox that has failed does not exist. */
static int as_missing(struct error *err)
{
    return error_as(err, err->kind == ERROR_NOT_RUNNING ? ERROR_NOT_FOUND : err->kind);
}

int handle_connect(struct request *request, struct error *err)
{
    bool with_memory = true;
    bool keep_ttl = false;
    json_t *own = NULL;
    int64_t ttl_ms;

    if (!request_sandbox(request, err) ||
        read_timeout(request->json, DEFAULT_TIMEOUT_S, &ttl_ms, err) < 0 ||
        json_field_flag(request->json, "memory", &with_memory, err) < 0 ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_flag(own, "keep_ttl", &keep_ttl, err) < 0)
        return -1;

    int resumed = lifecycle_resume(request->host, request->sandbox, !with_memory, err);
    if (resumed < 0 ||
        (!keep_ttl && lifecycle_set_ttl(request->host, request->sandbox, ttl_ms, true, err) < 0))
        return as_missing(err);
    return reply_json(request, resumed ? MHD_HTTP_CREATED : MHD_HTTP_OK,
                      view_sandbox(request->sandbox));
}

int handle_timeout(struct request *request, struct error *err)
{
    json_t *own = NULL;
    int64_t ttl_ms;

    if (!request_sandbox(request, err) || read_timeout(request->json, -1, &ttl_ms, err) < 0 ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_int(own, "ttl_ms", 0, TTL_MAX_S * 1000, &ttl_ms, err) < 0)
        return -1;
    if (lifecycle_set_ttl(request->host, request->sandbox, ttl_ms, false, err) < 0)
        return as_missing(err);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_pause(struct request *request, struct error *err)
{
    bool with_memory = true;

    if (!request_sandbox(request, err) ||
        json_field_flag(request->json, "memory", &with_memory, err) < 0)
        return -1;
    if (lifecycle_pause(request->host, request->sandbox, with_memory, err) < 0)
        return as_missing(err);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_pool_list(struct request *request, struct error *err)
{
    (void)err;
    return reply_json(request, MHD_HTTP_OK, pool_list(request->host->pool));
}

/* The body is that of a create, with a count. */
int handle_pool_set(struct request *request, struct error *err)
{
    struct create_request create = { .profile.from = DEFAULT_IMAGE };
    int64_t count = 0;
    bool set_up;

    if (read_create(request->json, &create, &set_up, err) < 0 ||
        json_field_int(request->json, "count", 0, POOL_MAX_READY, &count, err) < 0 ||
        pool_set(request->host->pool, &create.profile, (int)count, err) < 0)
        return -1;
    return handle_pool_list(request, err);
}

int handle_info(struct request *request, struct error *err)
{
    if (!request_sandbox(request, err))
        return -1;

    AUTO_JSON *view = view_info(request->sandbox);
    if (!view_state_wanted(request, view))
        return error_set(err, ERROR_NOT_FOUND, "sandbox %s was not found: its state is '%s'",
                         request->sandbox->id, json_get_text(view, "state"));
    view_add_tokens(view, request->sandbox);
    return reply_json(request, MHD_HTTP_OK, TAKE(view));
}

static void dismantle_after_reply(void *data)
{
    const struct request *request = data;

    lifecycle_dismantle(request->host, request->sandbox);
}

int handle_kill(struct request *request, struct error *err)
{
    static const char why[] = "it was removed";

    if (!request_sandbox(request, err))
        return -1;

    /* No later daemon would bring a bound one back, so its client need not wait for the teardown.
     */
    if (!request->sandbox->bound) {
        lifecycle_remove(request->host, request->sandbox, why);
    } else if (lifecycle_unlist(request->host, request->sandbox, why)) {
        request->state = request;
        request->free_state = dismantle_after_reply;
    }
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

static int read_fork(const json_t *body, struct fork_request *fork, struct error *err)
{
    json_t *own = NULL;
    int64_t count = 1;

    if (json_field_int(body, "count", 1, FORK_MAX_CHILDREN, &count, err) < 0 ||
        read_timeout(body, DEFAULT_FORK_TIMEOUT_S, &fork->ttl_ms, err) < 0 ||
        json_field_object(body, "ramet", &own, err) < 0 ||
        json_field_flag(own, "strict", &fork->strict, err) < 0)
        return -1;
    fork->count = (int)count;
    return json_field_int(own, "ttl_ms", TTL_INHERIT, TTL_MAX_S * 1000, &fork->ttl_ms, err);
}

int handle_fork(struct request *request, struct error *err)
{
    struct fork_request fork = { .hangup_fd = request->socket };
    AUTO(fork_result_clear) struct fork_result result = { 0 };

    if (!request_sandbox(request, err) || read_fork(request->json, &fork, err) < 0 ||
        lifecycle_fork(request->host, request->sandbox, &fork, &result, err) < 0)
        return -1;

    json_t *items = json_array();
    for (int i = 0; i < fork.count; i++) {
        const struct error *failure = &result.failures[i];
        json_array_append_new(
            items, failure->message[0]
                       ? json_pack("{s:o}", "error", failure_json(failure))
                       : json_pack("{s:o}", "sandbox", view_sandbox(result.children->pdata[i])));
    }
    return reply_json(request, MHD_HTTP_CREATED, items);
}

int handle_logs(struct request *request, struct error *err)
{
    if (!request_sandbox(request, err))
        return -1;

    /* One that failed before it had a folder has empty logs. */
    AUTO(closep) int dir = dir_open(request->host->home->sandboxes, request->sandbox->id, err);
    g_autofree char *console = vmm_console_text(dir);
    g_autofree char *vmm = vmm_log_text(dir);
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:s, s:s, s:b}", "console", console, "vmm", vmm, "ended",
                                sandbox_state(request->sandbox) > SANDBOX_RUNNING));
}
