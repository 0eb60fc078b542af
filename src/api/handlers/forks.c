#include "api/handlers/forks.h"

#include "api/handlers/fields.h"
#include "api/handlers/handlers.h"
#include "api/handlers/idempotency.h"
#include "api/handlers/views.h"
#include "api/http/failure.h"
#include "base/tenant.h"
#include "sandbox/capacity.h"
#include "sandbox/lifecycle.h"

enum { DEFAULT_FORK_TIMEOUT_S = 15 };

static json_t *failed_item(const struct error *why)
{
    return json_pack("{s:o}", "error", failure_json(why));
}

json_t *forks_items(struct request *request, const struct fork_request *fork,
                    const struct fork_result *result)
{
    json_t *items = json_array();

    for (int i = 0; i < fork->count; i++) {
        const struct error *failure = &result->failures[i];

        if (fork->ephemeral)
            request_add_ephemeral(request, result->children->pdata[i]);
        json_array_append_new(
            items,
            failure->message[0]
                ? failed_item(failure)
                : json_pack("{s:o}", "sandbox", view_sandbox(request, result->children->pdata[i])));
    }
    return items;
}

static int read_fork(const json_t *body, struct fork_request *fork, struct error *err)
{
    json_t *own = NULL;
    int64_t count = 1;

    if (json_field_int(body, "count", 1, FORK_MAX_CHILDREN, &count, err) < 0 ||
        fields_read_timeout(body, DEFAULT_FORK_TIMEOUT_S, &fork->ttl_ms, err) < 0 ||
        json_field_object(body, "ramet", &own, err) < 0 ||
        json_field_flag(own, "bound", &fork->ephemeral, err) < 0 ||
        json_field_text(own, "name", &fork->name, err) < 0 ||
        risks_read_tolerance(body, &fork->tolerance, err) < 0)
        return -1;
    fork->count = (int)count;
    return json_field_int(own, "ttl_ms", TTL_INHERIT, TTL_MAX_S * 1000, &fork->ttl_ms, err);
}

static json_t *run_fork(struct request *request, struct fork_request *fork, const char *node,
                        struct error *err)
{
    struct cluster_session *session = request->client_conn->session;
    AUTO(remote_fork_freep) struct remote_fork *remote = NULL;
    AUTO(fork_result_clear) struct fork_result result = { 0 };
    int remote_count =
        session ? cluster_plan_fork(session, request->sandbox, fork, node, &remote, err) : 0;

    if (remote_count < 0)
        return NULL;
    fork->count -= remote_count;
    fork->remote_count = remote_count;
    if (fork_sandbox(request->supervisor, request->sandbox, fork, &result, err) < 0)
        return NULL;

    AUTO_JSON *items = forks_items(request, fork, &result);
    if (!remote)
        return TAKE(items);

    AUTO_JSON *remote_items = cluster_run_fork(remote, fork, &result, failed_item);
    for (size_t i = 0; i < json_array_size(remote_items); i++) {
        json_t *view = json_object_get(json_array_get(remote_items, i), "sandbox");

        if (json_get_text(view, "envdAccessToken"))
            view_add_access(request, view, json_get_text(view, "envdAccessToken"));
    }
    json_array_extend(items, remote_items);
    if (!wait_hung_up(fork->hangup_fd))
        return TAKE(items);

    for (int i = 0; i < fork->count; i++)
        lifecycle_remove(request->supervisor, result.children->pdata[i], "its fork did not finish");
    error_set(err, ERROR_CANCELLED, "the client went away");
    return NULL;
}

static json_t *make_children(struct request *request, const char *attempt, struct error *err)
{
    struct fork_request fork = { .attempt = attempt, .hangup_fd = attempt ? -1 : request->socket };
    const char *node = NULL;

    if (!request_sandbox(request, err) || read_fork(request->json, &fork, err) < 0 ||
        fields_read_node(request, &node, err) < 0)
        return NULL;

    g_autofree char *name = tenant_new_name(request->sandbox->record.tenant, fork.name);
    fork.name = name;
    if (fork_check_names(&fork, err) < 0)
        return NULL;

    int needed = fork.count + sandbox_is_live(request->sandbox);
    json_t *items = run_fork(request, &fork, node, err);
    if (!items)
        capacity_invite_to_wait(request->supervisor, needed, err);
    return items;
}

int handle_fork(struct request *request, struct error *err)
{
    return idempotency_reply(request, make_children, err);
}
