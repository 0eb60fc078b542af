#include "api/cluster/dispatch.h"

#include "api/cluster/relay.h"
#include "api/cluster/scheduling.h"
#include "api/handlers/access.h"
#include "cluster/membership.h"
#include "cluster/records.h"
#include "cluster/tunnels.h"

int dispatch_check(struct request *request, struct error *err)
{
    struct cluster *cluster = request->service->cluster;

    return cluster && request->route->policy != ROUTE_SELF ? cluster_check(cluster, err) : 0;
}

/* Begins to pass the request to the node `name`, unless that is NULL or this node. */
static int pass_to_named(struct request *request, const char *name, const GByteArray *body,
                         struct error *err)
{
    struct cluster *cluster = request->service->cluster;

    if (!name || request->from_node || strcmp(name, cluster->node) == 0)
        return 0;

    struct node node;
    return membership_find(cluster, name, &node, err) < 0
               ? -1
               : relay_begin(request, &node, body, true, err);
}

int dispatch_begin(struct request *request, struct error *err)
{
    if (!request->service->cluster)
        return 0;
    if (request->route->policy == ROUTE_NAMED)
        return pass_to_named(request, request_query(request, "node", NULL), NULL, err);

    g_autofree char *signer = request->sandbox_id ? NULL : access_find_signer_anywhere(request);
    const char *id = signer ? signer : request->sandbox_id;
    return id ? scheduling_owner(request, id, NULL, err) : 0;
}

int dispatch_finish(struct request *request, struct error *err)
{
    return relay_finish(request, err);
}

static int serve(struct request *request, struct error *err)
{
    return request->proxy ? relay_finish(request, err) : request->route->handle(request, err);
}

/* Whether the handler failed because the sandbox has left this node. */
static bool has_left(struct request *request, const struct error *err)
{
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox =
        request->sandbox
            ? sandbox_table_find_exact(request->supervisor->sandboxes, request->sandbox->record.id)
            : NULL;

    return !request->proxy && !sandbox &&
           (err->kind == ERROR_NOT_FOUND || err->kind == ERROR_NOT_RUNNING);
}

/* Tries twice, since a drain may take the sandbox away between the lookup and the handler. */
static int serve_sandbox(struct request *request, const GByteArray *body, struct error *err)
{
    for (int try = 0;; try++) {
        int served = request->route->policy == ROUTE_RESUME
                         ? scheduling_resume(request, body, err)
                         : scheduling_owner(request, request->parameter, body, err);

        if (served != 0)
            return MIN(served, 0);
        if (serve(request, err) == 0)
            return 0;
        if (try > 0 || !has_left(request, err))
            return -1;
        g_clear_pointer(&request->sandbox, sandbox_unref);
    }
}

/* A forwarded port is for this host's loopback, wherever the sandbox is. */
static int serve_port(struct request *request, const GByteArray *body, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    AUTO(cluster_record_clear) struct cluster_record record = { 0 };
    int found = records_find(cluster, request->parameter, &record, err);
    bool opens = request->route->policy == ROUTE_PORT_OPEN;
    int64_t port = opens ? json_get_int(request->json, "port")
                         : g_ascii_strtoll(request_query(request, "port", ""), NULL, 10);

    if (found < 0)
        return -1;

    bool needs_tunnel = found && opens && !records_is_ours(cluster, &record);
    AUTO(forwards_unrefp)
    struct forwards *tunnel =
        found ? tunnels_forwards(cluster->tunnels, record.sandbox.id, needs_tunnel) : NULL;
    if (!needs_tunnel && !(tunnel && forwards_lead_to(tunnel, port)))
        return serve_sandbox(request, body, err);
    request->tunnel = TAKE(tunnel);
    return request->route->handle(request, err);
}

int dispatch_handle(struct request *request, const GByteArray *body, struct error *err)
{
    switch (request->service->cluster ? request->route->policy : ROUTE_SELF) {
    case ROUTE_SELF:
    case ROUTE_ANY:
        break;
    case ROUTE_OWNER:
    case ROUTE_RESUME:
        return serve_sandbox(request, body, err);
    case ROUTE_CREATE:
        return scheduling_create(request, body, err);
    case ROUTE_BUILD:
        return scheduling_build(request, body, err) < 0 ? -1 : serve(request, err);
    case ROUTE_NAMED:
        return pass_to_named(request, request->parameter, body, err) < 0 ? -1 : serve(request, err);
    case ROUTE_PORT_OPEN:
    case ROUTE_PORT_CLOSE:
        return serve_port(request, body, err);
    }
    return request->route->handle(request, err);
}
