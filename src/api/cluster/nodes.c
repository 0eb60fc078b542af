/* The routes for a cluster's nodes. */
#include "api/http/job.h"
#include "cluster/drain.h"
#include "cluster/membership.h"
#include "daemon/routes.h"

static struct cluster *cluster_of(const struct request *request, struct error *err)
{
    if (!request->service->cluster)
        error_set(err, ERROR_UNSUPPORTED,
                  "this daemon is in no cluster; see [cluster] in config.ini");
    return request->service->cluster;
}

int nodes_refuse_choice(const struct request *request, struct error *err)
{
    bool chosen = json_get_text(json_object_get(request->json, "ramet"), "node");

    return chosen && !cluster_of(request, err) ? error_wrap(err, "choose a node") : 0;
}

int nodes_refuse_drained(const struct request *request, struct error *err)
{
    const struct cluster *cluster = request->service->cluster;

    if (cluster && cluster->draining)
        return error_set(
            err, ERROR_LIMIT,
            "node %s is drained, and no other node has room or can run this; see: ramet node ls",
            cluster->node);
    return 0;
}

int handle_node_list(struct request *request, struct error *err)
{
    struct cluster *cluster = cluster_of(request, err);
    AUTO_JSON *nodes = cluster ? membership_list(cluster, err) : NULL;

    if (!nodes)
        return -1;

    json_t *views = json_array();
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        bool self = membership_is_self(cluster, json_array_get(nodes, i));
        json_t *view =
            self ? membership_describe(cluster) : json_deep_copy(json_array_get(nodes, i));

        json_object_del(view, "home");
        json_object_del(view, "has");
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
