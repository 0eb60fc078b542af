#include "api/cluster/forks.h"

#include "api/handlers/views.h"
#include "api/http/failure.h"
#include "audit/audit.h"
#include "cluster/membership.h"
#include "cluster/remote_fork.h"
#include "daemon/routes.h"
#include "sandbox/capacity.h"

static json_t *failed_item(const struct error *why)
{
    return json_pack("{s:o}", "error", failure_json(why));
}

static json_t *items_of(struct request *request, const struct fork_request *fork,
                        const struct fork_result *result)
{
    json_t *items = json_array();

    for (int i = 0; i < fork->count; i++) {
        const struct error *failure = &result->failures[i];

        if (fork->bound)
            request_bind(request, result->children->pdata[i]);
        json_array_append_new(
            items,
            failure->message[0]
                ? failed_item(failure)
                : json_pack("{s:o}", "sandbox", view_sandbox(request, result->children->pdata[i])));
    }
    return items;
}

static int room_here(struct cluster *cluster, uint64_t memory_bytes, uint64_t first_bytes)
{
    return cluster->draining ? 0 : capacity_room(cluster->host, memory_bytes, first_bytes);
}

/* How many of the children go to other nodes. */
static int plan(struct remote_fork *remote_fork, int count, const char *node, struct error *err)
{
    struct cluster *cluster = remote_fork->cluster;
    struct sandbox *parent = remote_fork->parent;

    if (!cluster || (g_strcmp0(node, cluster->node) == 0 && !cluster->draining))
        return 0;

    int here =
        node ? 0
             : room_here(cluster, parent->spec.machine.memory_bytes, sandbox_private_bytes(parent));
    int away = here >= count ? 0 : remote_fork_plan(remote_fork, count - here, node, false, err);
    if (away < 0 || here + away >= count)
        return away;

    /* This node's own admission has the last word, and the better figures. */
    if (away == 0 && !node && !cluster->draining)
        return 0;
    return error_set(err, ERROR_LIMIT,
                     "a fork into %d is too large: %s%s has room for %d; see: ramet node ls", count,
                     node ? "node " : "the cluster", node ? node : "", here + away);
}

static void add_remote(struct request *request, struct remote_fork *remote_fork,
                       const struct fork_request *fork, struct capture *capture, int count,
                       json_t *items)
{
    AUTO_JSON *order =
        json_pack("{s:i, s:I, s:s?, s:b}", "first_index", fork->count, "ttl_ms",
                  (json_int_t)fork->ttl_ms, "request", fork->request, "bound", fork->bound);
    struct error err;

    request->client_conn->peer_conns.bind |= fork->bound;
    AUTO_JSON *remote = remote_fork_run(remote_fork, capture, "children", order, failed_item, &err);
    for (int i = 0; i < count; i++) {
        json_t *item = remote ? json_incref(json_array_get(remote, (size_t)i)) : failed_item(&err);

        view_add_domain(request, json_object_get(item, "sandbox"));
        json_array_append_new(items, item);
    }
}

json_t *forks_run(struct request *request, struct fork_request fork, const char *node,
                  struct error *err)
{
    AUTO(remote_fork_clear)
    struct remote_fork remote_fork = { .cluster = request->service->cluster,
                                       .peer_conns = &request->client_conn->peer_conns,
                                       .parent = request->sandbox,
                                       .hangup_fd = fork.hangup_fd };
    AUTO(fork_result_clear) struct fork_result result = { 0 };
    int away = plan(&remote_fork, fork.count, node, err);

    fork.count -= away;
    if (away < 0 || lifecycle_fork(request->host, request->sandbox, &fork, &result, err) < 0)
        return NULL;

    AUTO_JSON *items = items_of(request, &fork, &result);
    if (away == 0)
        return TAKE(items);
    add_remote(request, &remote_fork, &fork, result.capture, away, items);
    if (!wait_hung_up(fork.hangup_fd))
        return TAKE(items);
    for (int i = 0; i < fork.count; i++)
        lifecycle_remove(request->host, result.children->pdata[i], "its fork did not finish");
    error_set(err, ERROR_CANCELLED, "the client went away");
    return NULL;
}

int handle_peer_room(struct request *request, struct error *err)
{
    uint64_t bytes = (uint64_t)json_get_int(request->json, "memory_bytes");

    (void)err;
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:i}", "room", room_here(request->service->cluster, bytes, 0)));
}

static int read_count(const struct request *request, struct error *err)
{
    int64_t count = 1;

    return json_field_int(request->json, "count", 1, FORK_MAX_CHILDREN, &count, err) < 0
               ? -1
               : (int)count;
}

/* Takes `items`, which are NULL after a failure. */
static int reply_items(struct request *request, json_t *items)
{
    return items ? reply_json(request, MHD_HTTP_OK, json_pack("{s:o}", "items", items)) : -1;
}

int handle_peer_children(struct request *request, struct error *err)
{
    STORE_LOCKED(request->host->store);
    AUTO(delivery_clear) struct delivery delivery = { 0 };
    AUTO(fork_result_clear) struct fork_result result = { 0 };
    const json_t *order = request->json;
    struct fork_request fork = { .count = read_count(request, err),
                                 .first_index = (int)json_get_int(order, "first_index"),
                                 .ttl_ms = json_get_int(order, "ttl_ms"),
                                 .request = json_get_text(order, "request"),
                                 .bound = json_get_flag(order, "bound"),
                                 .hangup_fd = request->socket };

    if (fork.count < 0 || remote_fork_receive(request->service->cluster, order, &delivery, err) < 0)
        return -1;
    fork.capture = delivery.capture;
    if (lifecycle_fork(request->host, delivery.parent, &fork, &result, err) < 0)
        return -1;
    return reply_items(request, items_of(request, &fork, &result));
}

struct away {
    struct audit_away audit;
    struct remote_fork remote_fork;
};

/* Each node gets as many as this one, where it has the room. */
static int share_out(struct audit_away *audit, struct sandbox *parent, int count)
{
    struct remote_fork *remote_fork = &((struct away *)audit)->remote_fork;
    struct error ignored; /* the report names the nodes that took part */
    AUTO_JSON *nodes = membership_list(remote_fork->cluster, &ignored);
    int here = MAX(count / (int)MAX(json_array_size(nodes), 1), 1);

    remote_fork->parent = parent;

    int away = remote_fork_plan(remote_fork, count - here, NULL, true, &ignored);
    return MAX(away, 0);
}

static json_t *probe_away(struct audit_away *audit, struct sandbox *parent, struct capture *capture,
                          const struct residents *residents, struct error *err)
{
    json_t *pids = json_array();
    AUTO_JSON *order = json_pack("{s:o}", "residents", pids);

    (void)parent;
    for (int i = 0; i < RESIDENT_COUNT; i++)
        json_array_append_new(pids, json_integer(residents->pids[i]));
    return remote_fork_run(&((struct away *)audit)->remote_fork, capture, "audit", order, NULL,
                           err);
}

json_t *forks_audit(const struct request *request, const struct spec_request *spec, int count,
                    const struct progress *progress, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    AUTO(peer_conns_clear) struct peer_conns peer_conns = { 0 };
    struct away away = { .audit = { .share = share_out, .probe = probe_away },
                         .remote_fork = { .cluster = cluster,
                                          .peer_conns = &peer_conns,
                                          .hangup_fd = progress->hangup_fd } };
    json_t *report =
        audit_run(request->host, spec, count, cluster ? &away.audit : NULL, progress, err);

    if (report && cluster) {
        json_t *names = remote_fork_names(&away.remote_fork);

        json_array_insert_new(names, 0, json_string(cluster->node));
        json_object_set_new(report, "nodes", names);
    }
    remote_fork_clear(&away.remote_fork);
    return report;
}

int handle_peer_audit(struct request *request, struct error *err)
{
    STORE_LOCKED(request->host->store);
    AUTO(delivery_clear) struct delivery delivery = { 0 };
    const json_t *pids = json_object_get(request->json, "residents");
    int count = read_count(request, err);
    struct residents residents;

    if (count < 0 ||
        remote_fork_receive(request->service->cluster, request->json, &delivery, err) < 0)
        return -1;
    for (size_t i = 0; i < RESIDENT_COUNT; i++)
        residents.pids[i] = (uint32_t)json_integer_value(json_array_get(pids, i));
    return reply_items(request, audit_children(request->host, delivery.parent, delivery.capture,
                                               count, &residents, request->socket, err));
}
