/* One call to all other nodes at once. */
#include "base/parallel.h"
#include "cluster/cluster.h"
#include "cluster/membership.h"
#include "cluster/peer_conn.h"

enum { MAX_AT_ONCE = 32 };

struct broadcast {
    struct cluster *cluster;
    const GArray *nodes;
    const char *path;
    const json_t *body;
    int hangup_fd;
    json_t **replies;
};

static void call_node(int index, void *data)
{
    const struct broadcast *broadcast = data;
    const struct node *node = node_at(broadcast->nodes, (size_t)index);
    struct error ignored;

    if (membership_is_self(broadcast->cluster, node))
        return;

    AUTO(peer_conn_closep)
    struct peer_conn *peer = peer_conn_open(broadcast->cluster, node, &ignored);
    json_t *reply = peer ? peer_conn_call(peer, broadcast->path, broadcast->body,
                                          broadcast->hangup_fd, &ignored)
                         : NULL;
    broadcast->replies[index] = reply ? reply : json_null();
}

json_t *cluster_broadcast(struct cluster *cluster, const char *path, const json_t *body,
                          int hangup_fd, struct error *err)
{
    g_autoptr(GArray) nodes = membership_list(cluster, err);

    if (!nodes)
        return NULL;

    g_autofree json_t **replies = g_new0(json_t *, nodes->len);
    struct broadcast broadcast = { cluster, nodes, path, body, hangup_fd, replies };
    json_t *by_node = json_object();

    parallel_for((int)nodes->len, MAX_AT_ONCE, call_node, &broadcast);
    for (guint i = 0; i < nodes->len; i++)
        if (replies[i])
            json_object_set_new(by_node, node_at(nodes, i)->name, replies[i]);
    return by_node;
}
