#include "daemon/dispatch.h"

#include "api/cluster/lookup.h"
#include "api/cluster/relay.h"
#include "api/cluster/scheduling.h"
#include "api/handlers/access.h"
#include "cluster/membership.h"
#include "cluster/ownership.h"
#include "cluster/records.h"
#include "cluster/tunnels.h"
#include "daemon/routes.h"

static bool is_among(const struct request *request, handler *const *handlers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (request->route->handle == handlers[i])
            return true;
    return false;
}

int dispatch_admit(struct request *request, struct error *err)
{
    static handler *const about_itself[] = { handle_version, handle_shutdown, handle_metrics,
                                             handle_events, handle_df };
    struct cluster *cluster = request->service->cluster;

    if (!cluster || is_among(request, about_itself, COUNT_OF(about_itself)))
        return 0;
    return ownership_check(cluster, err);
}

/* Passes it on unless that is this node. */
static int go_to(struct request *request, const char *name, const GByteArray *body,
                 struct error *err)
{
    struct cluster *cluster = request->service->cluster;

    if (!name || request->from_node || strcmp(name, cluster->node) == 0)
        return 0;

    AUTO_JSON *node = membership_find(cluster, name, err);
    return node ? relay_begin(request, node, body, true, err) : -1;
}

int dispatch_begin(struct request *request, struct error *err)
{
    if (!request->service->cluster)
        return 0;
    if (request->route->plane == PLANE_TICKET)
        return go_to(request, request_query(request, "node", NULL), NULL, err);

    g_autofree char *signer = request->sandbox_id ? NULL : access_find_signer_anywhere(request);
    const char *id = signer ? signer : request->sandbox_id;
    return id ? lookup_owner(request, id, NULL, err) : 0;
}

static int serve(struct request *request, struct error *err)
{
    return request->proxy ? relay_finish(request, err) : request->route->handle(request, err);
}

static bool has_left(struct request *request, const struct error *err)
{
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox =
        request->sandbox ? sandbox_table_find_exact(request->host->sandboxes, request->sandbox->id)
                         : NULL;

    return !request->proxy && !sandbox &&
           (err->kind == ERROR_NOT_FOUND || err->kind == ERROR_NOT_RUNNING);
}

/* Twice, since a drain may take the sandbox away between the look and the work. */
static int serve_sandbox(struct request *request, const GByteArray *body, struct error *err)
{
    static handler *const resuming[] = { handle_connect, handle_resume, handle_peer_resume };

    for (int try = 0;; try++) {
        int served = is_among(request, resuming, COUNT_OF(resuming))
                         ? scheduling_resume(request, body, err)
                         : lookup_owner(request, request->parameter, body, err);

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
    AUTO_JSON *entry = records_find(cluster, request->parameter, err);
    const char *id = json_get_text(records_row(entry), "id");
    bool opens = request->route->handle == handle_port_open;
    int64_t port = opens ? json_get_int(request->json, "port")
                         : g_ascii_strtoll(request_query(request, "port", ""), NULL, 10);

    if (!entry)
        return -1;
    if (!id || !(tunnels_lead_to(cluster->tunnels, id, port) ||
                 (opens && !records_is_ours(cluster, entry))))
        return serve_sandbox(request, body, err);
    request->sandbox = tunnels_stand_in(cluster->tunnels, entry, err);
    return request->sandbox ? request->route->handle(request, err) : -1;
}

int dispatch_handle(struct request *request, const GByteArray *body, struct error *err)
{
    static handler *const building[] = { handle_build_add, handle_build_files, handle_build_start,
                                         handle_build_status };
    handler *handle = request->route->handle;
    int result = 0;

    if (!request->service->cluster)
        return handle(request, err);
    if (handle == handle_port_open || handle == handle_port_close)
        return serve_port(request, body, err);
    if (strstr(request->route->pattern, "/sandboxes/*"))
        return serve_sandbox(request, body, err);
    if (handle == handle_create)
        return scheduling_create(request, body, err);
    if (handle == handle_node_drain || handle == handle_node_undrain)
        result = go_to(request, request->parameter, body, err);
    else if (is_among(request, building, COUNT_OF(building)))
        result = scheduling_build(request, body, err);
    return result < 0 ? -1 : serve(request, err);
}
