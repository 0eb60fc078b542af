/* The cluster's part in idempotent requests: their replies, and the undoing of their attempts. */
#include "cluster/location.h"
#include "cluster/ownership.h"
#include "cluster/peer_conn.h"

#define REPLIES "replies/"

json_t *cluster_get_reply(struct cluster *cluster, const char *key, struct error *err)
{
    g_autofree char *name = g_strconcat(REPLIES, key, NULL);
    AUTO_JSON *entry = etcd_get(cluster->etcd, name, err);

    if (entry && !etcd_value(entry))
        error_set(err, ERROR_NOT_FOUND, "no request has had this idempotency key");
    return json_incref(etcd_value(entry));
}

static int refuse_lost_race(struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE,
                     "another node has taken up a request with this idempotency key; try again");
}

/* Returns what etcd_commit does. */
static int try_replace(struct cluster *cluster, const char *earlier, const json_t *row,
                       struct error *err)
{
    g_autofree char *name = g_strconcat(REPLIES, json_get_text(row, "request"), NULL);
    AUTO_JSON *entry = etcd_get(cluster->etcd, name, err);
    const json_t *there = json_object_get(etcd_value(entry), "body");

    if (!entry)
        return -1;
    if (g_strcmp0(json_get_text(there, "attempt"), earlier) != 0 || json_object_get(there, "reply"))
        return refuse_lost_race(err);

    bool same_end =
        json_get_int(etcd_value(entry), "expires_ms") == json_get_int(row, "expires_ms");
    int64_t lease = same_end ? json_get_int(entry, "lease")
                             : etcd_grant(cluster->etcd,
                                          json_get_int(row, "expires_ms") - clock_wall_ms(), err);
    if (lease < 0)
        return -1;

    AUTO_JSON *txn = etcd_begin();
    etcd_if_revision(cluster->etcd, txn, name, json_get_int(entry, "revision"));
    etcd_then_put(cluster->etcd, txn, name, row, lease);
    return etcd_commit(cluster->etcd, txn, err);
}

int cluster_replace_reply(struct cluster *cluster, const char *earlier, const json_t *row,
                          struct error *err)
{
    int done = try_replace(cluster, earlier, row, err);

    if (done == 0) /* A change of the cluster key gives the same row a new revision. */
        done = try_replace(cluster, earlier, row, err);
    return done ? MIN(done, 0) : refuse_lost_race(err);
}

int cluster_undo_attempts(struct cluster *cluster, const char *id, const char *last,
                          struct error *err)
{
    AUTO(location_clear) struct location location = { 0 };

    if (location_find(cluster, id, &location, err) < 0)
        return -1;
    if (location.kind == LOCATION_HERE)
        return 0;
    if (location.kind == LOCATION_UNOWNED) {
        int taken = ownership_take(cluster, &location.record, err);

        return taken ? MIN(taken, 0)
                     : error_set(err, ERROR_UNAVAILABLE, "it is moving between nodes; try again");
    }

    AUTO(peer_conn_closep) struct peer_conn *peer = peer_conn_open(cluster, &location.node, err);
    AUTO_JSON *body = json_pack("{s:s}", "attempt", last);
    AUTO_JSON *reply = peer ? peer_conn_call(peer, PEER_ROUTES "undo", body, -1, err) : NULL;
    return reply ? 0 : -1;
}
