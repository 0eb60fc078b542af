/* The routes that manage a cluster's nodes, and those on which nodes call each other. */
#include "api/cluster/dispatch.h"
#include "api/handlers/fields.h"
#include "api/handlers/forks.h"
#include "api/handlers/guest_port.h"
#include "api/handlers/idempotency.h"
#include "api/http/job.h"
#include "audit/audit.h"
#include "base/socket.h"
#include "base/text.h"
#include "cluster/drain.h"
#include "cluster/membership.h"
#include "cluster/rekey.h"
#include "cluster/remote_fork.h"
#include "cluster/shared_history.h"
#include "sandbox/lifecycle.h"
#include "sandbox/pause.h"

static struct cluster *cluster_of(const struct request *request, struct error *err)
{
    if (!request->service->cluster)
        error_set(err, ERROR_UNSUPPORTED, NO_CLUSTER);
    return request->service->cluster;
}

int handle_node_list(struct request *request, struct error *err)
{
    struct cluster *cluster = cluster_of(request, err);
    g_autoptr(GArray) nodes = cluster ? membership_list(cluster, err) : NULL;

    if (!nodes)
        return -1;

    json_t *views = json_array();
    for (guint i = 0; i < nodes->len; i++) {
        struct node node = *node_at(nodes, i);
        bool self = membership_is_self(cluster, &node);

        if (self)
            membership_describe(cluster, &node);

        json_t *view = node_describe(&node);
        json_object_set_new(view, "self", json_boolean(self));
        json_array_append_new(views, view);
    }
    return reply_json(request, MHD_HTTP_OK, views);
}

static json_t *run_drain(const struct request *request, const struct progress *progress,
                         struct error *err)
{
    return drain_node(request->service->cluster, progress, err);
}

int handle_node_drain(struct request *request, struct error *err)
{
    return cluster_of(request, err) ? job_reply(request, run_drain, err) : -1;
}

int handle_node_undrain(struct request *request, struct error *err)
{
    if (!cluster_of(request, err))
        return -1;
    drain_undo(request->service->cluster);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

static json_t *run_rekey(const struct request *request, const struct progress *progress,
                         struct error *err)
{
    const struct rekey_request wanted = { .only_wait = json_get_flag(request->json, "wait"),
                                          .new_api_key = json_get_flag(request->json, "api_key") };

    return rekey_run(request->service->cluster, wanted, progress, err);
}

int handle_node_rekey(struct request *request, struct error *err)
{
    bool flag = false;

    if (!cluster_of(request, err) || json_field_flag(request->json, "wait", &flag, err) < 0 ||
        json_field_flag(request->json, "api_key", &flag, err) < 0)
        return -1;
    return job_reply(request, run_rekey, err);
}

int handle_peer_history(struct request *request, struct error *err)
{
    if (shared_history_publish(request->service->cluster, json_get_text(request->json, "sandbox"),
                               SHARED_HISTORY_GATHER_MS, err) < 0)
        return -1;
    return reply_json(request, MHD_HTTP_OK, json_object());
}

int handle_peer_key(struct request *request, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    const char *next = json_get_text(request->json, "next");

    /* Otherwise the key of a change that has failed could keep itself accepted. */
    if (next && !digest_secret_matches(request_header(request, PEER_KEY_HEADER),
                                       cluster_secrets(cluster).peer_key))
        return error_set(err, ERROR_FORBIDDEN, "only the current cluster key can name the next");
    if (rekey_follow(cluster, next, err) < 0)
        return -1;
    return reply_json(request, MHD_HTTP_OK, json_object());
}

int handle_peer_room(struct request *request, struct error *err)
{
    uint64_t bytes = (uint64_t)json_get_int(request->json, "memory_bytes");

    (void)err;
    return reply_json(
        request, MHD_HTTP_OK,
        json_pack("{s:i}", "room", remote_fork_room(request->service->cluster, bytes, 0)));
}

static int read_count(const struct request *request, struct error *err)
{
    int64_t count = 1;

    return json_field_int(request->json, "count", 1, FORK_MAX_CHILDREN, &count, err) < 0
               ? -1
               : (int)count;
}

/* Answers with `items`, which it consumes. NULL passes on the caller's failure. */
static int reply_items(struct request *request, json_t *items)
{
    return items ? reply_json(request, MHD_HTTP_OK, json_pack("{s:o}", "items", items)) : -1;
}

int handle_peer_children(struct request *request, struct error *err)
{
    STORE_SCOPE(request->artifacts->store);
    AUTO(remote_parent_clear) struct remote_parent parent = { 0 };
    AUTO(fork_result_clear) struct fork_result result = { 0 };
    const json_t *body = request->json;
    struct fork_request fork = { .count = read_count(request, err),
                                 .first_index = (int)json_get_int(body, "first_index"),
                                 .mark = json_object_get(body, "mark"),
                                 .name = json_get_text(body, "name"),
                                 .ttl_ms = json_get_int(body, "ttl_ms"),
                                 .attempt = json_get_text(body, "request"),
                                 .ephemeral = json_get_flag(body, "bound"),
                                 .hangup_fd = request->socket };

    if (fork.count < 0 || remote_fork_receive(request->service->cluster, body, &parent, err) < 0)
        return -1;
    if (fork_from_capture(request->supervisor, &parent.record, parent.capture,
                          json_get_flag(body, "booted"), &fork, &result, err) < 0)
        return -1;
    return reply_items(request, forks_items(request, &fork, &result));
}

int handle_peer_audit(struct request *request, struct error *err)
{
    STORE_SCOPE(request->artifacts->store);
    AUTO(remote_parent_clear) struct remote_parent parent = { 0 };
    const json_t *pids = json_object_get(request->json, "residents");
    int count = read_count(request, err);
    struct residents residents;

    if (count < 0 ||
        remote_fork_receive(request->service->cluster, request->json, &parent, err) < 0)
        return -1;
    for (size_t i = 0; i < RESIDENT_COUNT; i++)
        residents.pids[i] = (uint32_t)json_integer_value(json_array_get(pids, i));
    return reply_items(request, audit_children(request->supervisor, &parent.record, parent.capture,
                                               count, &residents, request->socket, err));
}

/* Resumes a sandbox for a drain. The sandbox keeps the expiry time that it had before the move. */
int handle_peer_resume(struct request *request, struct error *err)
{
    int resumed = request_sandbox(request, err)
                      ? pause_resume(request->supervisor, request->sandbox, false, err)
                      : -1;

    if (resumed < 0 ||
        (resumed > 0 && lifecycle_set_end(request->supervisor, request->sandbox,
                                          json_get_int(request->json, "end_ms"), err) < 0))
        return -1;
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:s}", "node", cluster_node_name(request->service->cluster)));
}

int handle_peer_undo(struct request *request, struct error *err)
{
    const char *last = json_get_text(request->json, "attempt");

    if (!last)
        return error_set(err, ERROR_INVALID, "attempt is missing");
    idempotency_undo_here(request->supervisor, last);
    return reply_json(request, MHD_HTTP_OK, json_object());
}

int handle_peer_port(struct request *request, struct error *err)
{
    int64_t port;

    if (!request_sandbox(request, err) ||
        text_parse_count(request->second_parameter, 1, PORT_ENGINE, &port, err) < 0)
        return -1;
    return guest_port_upgrade(request, (int)port, err);
}
