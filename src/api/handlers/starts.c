/* The routes that start sandboxes. What E2B's bodies lack is under "ramet" in them. */
#include "api/cluster/forks.h"
#include "api/cluster/replies.h"
#include "api/handlers/lifetimes.h"
#include "api/handlers/network.h"
#include "api/handlers/views.h"
#include "artifacts/library.h"
#include "audit/doctor.h"
#include "base/text.h"
#include "daemon/routes.h"
#include "sandbox/lifecycle.h"
#include "sandbox/pool.h"

enum { DEFAULT_FORK_TIMEOUT_S = 15 };

/* Silence would let a caller believe in something that is not in force. */
static int refuse_unsupported(const json_t *body, struct error *err)
{
    static const char *const fields[] = { "volumeMounts", "iam" };

    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const json_t *value = json_object_get(body, fields[i]);
        bool switched_off = json_is_false(json_object_get(value, "enabled"));

        if (json_is_true(value) || json_array_size(value) > 0 ||
            (json_object_size(value) > 0 && !switched_off))
            return error_set(err, ERROR_UNSUPPORTED, "ramet does not support %s", fields[i]);
    }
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
    int64_t memory_mib = 0;
    json_t *own = NULL;

    if (refuse_unsupported(body, err) < 0 || json_field_object(body, "ramet", &own, err) < 0 ||
        json_field_text(body, "templateID", &spec->from, err) < 0 ||
        json_field_int(body, "cpuCount", 1, VMM_MAX_CPUS, &spec->cpus, err) < 0 ||
        json_field_int(body, "memoryMB", 1, INT32_MAX, &memory_mib, err) < 0 ||
        read_policy(body, &create->policy, err) < 0 ||
        lifetimes_read_retention(body, &create->retention_ms, err) < 0 ||
        json_field_map(body, "metadata", &spec->labels, err) < 0 ||
        json_field_map(body, "envVars", &spec->env, err) < 0 ||
        lifetimes_read_timeout(body, DEFAULT_TIMEOUT_S, &create->ttl_ms, err) < 0)
        return -1;
    spec->memory_bytes = memory_mib * (int64_t)MIB;
    if (json_field_text(own, "name", &create->name, err) < 0 ||
        json_field_text(own, "kernel", &spec->kernel, err) < 0 ||
        json_field_text(own, "vmm", &spec->vmm, err) < 0 ||
        json_field_text(own, "accel", &spec->accel, err) < 0 ||
        json_field_int(own, "cpus", 1, VMM_MAX_CPUS, &spec->cpus, err) < 0 ||
        json_field_int(own, "memory_bytes", 1, INT64_MAX / 2, &spec->memory_bytes, err) < 0 ||
        json_field_int(own, "disk_bytes", 1, INT64_MAX / 2, &spec->disk_bytes, err) < 0 ||
        json_field_int(own, "ttl_ms", 0, TTL_MAX_S * 1000, &create->ttl_ms, err) < 0 ||
        json_field_flag(own, "boot_disk", &spec->boot_disk, err) < 0 ||
        json_field_flag(own, "bound", &create->bound, err) < 0 ||
        json_field_flag(own, "runtime_hooks", &runtime_hooks, err) < 0 ||
        json_field_texts(own, "credentials", &spec->credentials, err) < 0)
        return -1;
    spec->no_runtime_hooks = !runtime_hooks;
    return json_field_flag(own, "setup", set_up, err);
}

static json_t *make_sandbox(struct request *request, const char *attempt, struct error *err)
{
    const struct progress quiet = { .hangup_fd = attempt ? -1 : request->socket };
    struct create_request create = { .spec.from = DEFAULT_IMAGE, .request = attempt };
    AUTO_JSON *notes = json_array();
    struct create_result result = { .origin.notes = notes };
    bool set_up = true;
    AUTO_JSON *network = create.network = network_from_create(request->json, err);

    if (!network || nodes_refuse_choice(request, err) < 0 ||
        nodes_refuse_drained(request, err) < 0 ||
        read_create(request->json, &create, &set_up, err) < 0)
        return NULL;
    struct sandbox *sandbox = lifecycle_create(request->host, &create, &result, err);
    if (!sandbox && err->kind == ERROR_NOT_SET_UP && set_up &&
        library_setup(request->host, false, &quiet, err) == 0)
        sandbox = lifecycle_create(request->host, &create, &result, err);
    if (!sandbox)
        return NULL;
    request->sandbox = sandbox;

    if (wait_hung_up(quiet.hangup_fd)) {
        lifecycle_remove(request->host, sandbox, "its client went away");
        error_set(err, ERROR_CANCELLED, "the client went away");
        return NULL;
    }
    if (create.bound)
        request_bind(request, sandbox);
    if (sandbox->spec.machine.accel == ACCEL_TCG)
        json_array_append_new(notes, json_string(EMULATION_NOTICE));

    const char *start = result.origin.booted ? "boot" : result.pooled ? "pool" : "restore";
    json_t *view = view_sandbox(request, sandbox);
    json_object_update_new(json_object_get(view, "ramet"),
                           json_pack("{s:s, s:O}", "start", start, "notes", notes));
    return view;
}

int handle_create(struct request *request, struct error *err)
{
    return replies_once(request, make_sandbox, err);
}

static int read_fork(const json_t *body, struct fork_request *fork, struct error *err)
{
    json_t *own = NULL;
    int64_t count = 1;

    if (json_field_int(body, "count", 1, FORK_MAX_CHILDREN, &count, err) < 0 ||
        lifetimes_read_timeout(body, DEFAULT_FORK_TIMEOUT_S, &fork->ttl_ms, err) < 0 ||
        json_field_object(body, "ramet", &own, err) < 0 ||
        json_field_flag(own, "bound", &fork->bound, err) < 0 ||
        risks_read_tolerance(body, &fork->tolerance, err) < 0)
        return -1;
    fork->count = (int)count;
    return json_field_int(own, "ttl_ms", TTL_INHERIT, TTL_MAX_S * 1000, &fork->ttl_ms, err);
}

static json_t *make_children(struct request *request, const char *attempt, struct error *err)
{
    struct fork_request fork = { .request = attempt, .hangup_fd = attempt ? -1 : request->socket };
    const char *node = NULL;

    if (!request_sandbox(request, err) || read_fork(request->json, &fork, err) < 0 ||
        nodes_refuse_choice(request, err) < 0 ||
        json_field_text(json_object_get(request->json, "ramet"), "node", &node, err) < 0)
        return NULL;
    return forks_run(request, fork, node, err);
}

int handle_fork(struct request *request, struct error *err)
{
    return replies_once(request, make_children, err);
}

int handle_pool_list(struct request *request, struct error *err)
{
    (void)err;
    return reply_json(request, MHD_HTTP_OK, pool_list(request->host->pool));
}

/* The body is that of a create, with a count. */
int handle_pool_set(struct request *request, struct error *err)
{
    struct create_request create = { .spec.from = DEFAULT_IMAGE };
    int64_t count = 0;
    bool set_up;

    if (read_create(request->json, &create, &set_up, err) < 0 ||
        json_field_int(request->json, "count", 0, POOL_MAX_READY, &count, err) < 0 ||
        pool_set(request->host->pool, &create.spec, (int)count, err) < 0)
        return -1;
    return handle_pool_list(request, err);
}
