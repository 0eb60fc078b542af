/* The control plane's routes for one sandbox. What E2B's bodies lack is under "ramet" in them. */
#include "api/handlers/lifetimes.h"
#include "api/handlers/views.h"
#include "audit/audit.h"
#include "base/text.h"
#include "daemon/routes.h"
#include "sandbox/lifecycle.h"

enum { DEFAULT_REFRESH_S = 15, REFRESH_MAX_S = 3600 };

/* To E2B's clients, a sandbox that has failed does not exist. */
static int as_missing(struct error *err)
{
    return error_as(err, err->kind == ERROR_NOT_RUNNING ? ERROR_NOT_FOUND : err->kind);
}

/* E2B can resize a sandbox as it resumes. Here its size and its policy are for life. */
static int refuse_changes(const json_t *body, const struct sandbox *sandbox, struct error *err)
{
    const struct machine *machine = &sandbox->spec.machine;
    int64_t cpus = machine->cpus;
    int64_t memory_mib = (int64_t)(machine->memory_bytes / MIB);
    bool pauses = sandbox->policy.pauses;

    if (json_field_int(body, "cpuCount", 1, INT32_MAX, &cpus, err) < 0 ||
        json_field_int(body, "memoryMB", 1, INT32_MAX, &memory_mib, err) < 0 ||
        json_field_flag(body, "autoPause", &pauses, err) < 0)
        return -1;
    if (cpus != machine->cpus || (uint64_t)memory_mib * MIB != machine->memory_bytes ||
        pauses != sandbox->policy.pauses)
        return error_set(err, ERROR_UNSUPPORTED,
                         "ramet does not support changing cpuCount, memoryMB "
                         "or autoPause; create a sandbox from a disk-only snapshot of this one");
    return 0;
}

/* Returns 1 if it was resumed, and 0 if it was running. */
static int connect_to(struct request *request, struct error *err)
{
    bool with_memory = true;
    bool keep_ttl = false;
    json_t *own = NULL;
    int64_t ttl_ms;

    if (lifetimes_read_timeout(request->json, DEFAULT_TIMEOUT_S, &ttl_ms, err) < 0 ||
        nodes_refuse_choice(request, err) < 0 ||
        refuse_changes(request->json, request->sandbox, err) < 0 ||
        json_field_flag(request->json, "memory", &with_memory, err) < 0 ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_flag(own, "keep_ttl", &keep_ttl, err) < 0)
        return -1;

    int resumed = lifecycle_resume(request->host, request->sandbox, !with_memory, err);
    if (resumed < 0 ||
        (!keep_ttl && lifecycle_set_ttl(request->host, request->sandbox, ttl_ms, true, err) < 0))
        return as_missing(err);
    return resumed;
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

    /* Of two that race, one finds it running only after it has waited for the other. */
    int resumed = sandbox_state(request->sandbox) == SANDBOX_RUNNING ? 0 : connect_to(request, err);
    if (resumed <= 0)
        return resumed < 0 ? -1
                           : error_set(err, ERROR_CONFLICT, "sandbox %s is already running",
                                       request->sandbox->id);
    return reply_json(request, MHD_HTTP_CREATED, view_sandbox(request, request->sandbox));
}

/* For a drain, after which it ends when it would have. */
int handle_peer_resume(struct request *request, struct error *err)
{
    int resumed = request_sandbox(request, err)
                      ? lifecycle_resume(request->host, request->sandbox, false, err)
                      : -1;

    if (resumed < 0 ||
        (resumed > 0 && lifecycle_set_end(request->host, request->sandbox,
                                          json_get_int(request->json, "end_ms"), err) < 0))
        return -1;
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:s}", "node", request->service->cluster->node));
}

int handle_refresh(struct request *request, struct error *err)
{
    int64_t seconds = DEFAULT_REFRESH_S;

    if (!request_sandbox(request, err) ||
        json_field_int(request->json, "duration", 0, REFRESH_MAX_S, &seconds, err) < 0)
        return -1;
    if (lifecycle_set_ttl(request->host, request->sandbox, MAX(seconds * 1000, 1), true, err) < 0)
        return as_missing(err);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_retention(struct request *request, struct error *err)
{
    int64_t retention_ms;

    if (!request_sandbox(request, err) ||
        lifetimes_read_retention(request->json, &retention_ms, err) < 0)
        return -1;
    if (lifecycle_set_retention(request->host, request->sandbox, retention_ms, err) < 0)
        return as_missing(err);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_timeout(struct request *request, struct error *err)
{
    json_t *own = NULL;
    int64_t ttl_ms;

    if (!request_sandbox(request, err) ||
        lifetimes_read_timeout(request->json, TIMEOUT_REQUIRED, &ttl_ms, err) < 0 ||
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

int handle_info(struct request *request, struct error *err)
{
    if (!request_sandbox(request, err))
        return -1;

    AUTO_JSON *view = view_info(request->sandbox);
    if (!view_state_wanted(request, view))
        return error_set(err, ERROR_NOT_FOUND, "sandbox %s was not found: its state is '%s'",
                         request->sandbox->id, json_get_text(view, "state"));
    view_add_access(request, view, request->sandbox);
    return reply_json(request, MHD_HTTP_OK, TAKE(view));
}

static void dismantle_after_reply(void *data)
{
    const struct request *request = data;

    lifecycle_teardown(request->host, request->sandbox);
}

int handle_kill(struct request *request, struct error *err)
{
    static const char why[] = "it was removed";
    struct custodian *custodian = request->host->custodian;

    if (!request_sandbox(request, err))
        return -1;

    /* Or another node could bring it back. */
    if (custodian && !request->sandbox->bound &&
        custodian->forget(custodian, request->sandbox, err) < 0)
        return -1;

    /* No later daemon would bring a bound one back, so its client need not wait for the teardown.
     */
    if (!request->sandbox->bound) {
        lifecycle_remove(request->host, request->sandbox, why);
    } else if (lifecycle_unregister(request->host, request->sandbox, why)) {
        request->state = request;
        request->free_state = dismantle_after_reply;
    }
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_sandbox_audit(struct request *request, struct error *err)
{
    json_t *report =
        request_sandbox(request, err) ? audit_sandbox(request->host, request->sandbox, err) : NULL;

    return report ? reply_json(request, MHD_HTTP_OK, report) : -1;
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
