#include "cluster/tunnels.h"

#include "base/lock.h"
#include "cluster/peer_conn.h"
#include "cluster/records.h"

enum { CHECK_INTERVAL_MS = 5000 };

/* Reference-counted, since a forwarded connection may outlast the cluster. */
struct tunnels {
    GRWLock using; /* for `cluster`, which is NULL once the cluster has closed */
    struct cluster *cluster;

    GMutex lock; /* for `by_id` */
    GHashTable *by_id;

    int64_t checked_ms;
};

/* The forwards to one sandbox. Each connection has a reference. */
struct tunnel {
    struct tunnels *tunnels;
    char *id;
    struct forwards *forwards;
};

static void tunnels_clear(void *data)
{
    g_rw_lock_clear(&((struct tunnels *)data)->using);
}

static void tunnel_clear(void *data)
{
    struct tunnel *tunnel = data;

    forwards_unref(tunnel->forwards);
    g_free(tunnel->id);
    g_atomic_rc_box_release_full(tunnel->tunnels, tunnels_clear);
}

static void *tunnel_ref(void *tunnel)
{
    return g_atomic_rc_box_acquire(tunnel);
}

static void tunnel_unref(void *tunnel)
{
    g_atomic_rc_box_release_full(tunnel, tunnel_clear);
}

static void tunnel_end(void *tunnel)
{
    forwards_end(((struct tunnel *)tunnel)->forwards);
    tunnel_unref(tunnel);
}

static struct peer_conn *reach_port(const struct tunnel *tunnel, int port, GByteArray *first)
{
    G_GNUC_UNUSED g_autoptr(GRWLockReaderLocker) using =
        g_rw_lock_reader_locker_new(&tunnel->tunnels->using);
    struct cluster *cluster = tunnel->tunnels->cluster;
    AUTO(cluster_record_clear) struct cluster_record record = { 0 };
    struct error ignored; /* the client sees its connection closed, as for a local sandbox */
    struct node owner;

    if (!cluster || records_get(cluster, tunnel->id, &record, &ignored) <= 0 ||
        record.sandbox.state != SANDBOX_RUNNING ||
        records_owner(cluster, &record, &owner, &ignored) != OWNER_FOUND)
        return NULL;

    AUTO(peer_conn_closep) struct peer_conn *peer = peer_conn_open(cluster, &owner, &ignored);
    g_autofree char *path = g_strdup_printf(PEER_ROUTES "sandboxes/%s/ports/%d", tunnel->id, port);
    return peer && peer_conn_upgrade(peer, path, first, &ignored) == 0 ? TAKE(peer) : NULL;
}

static void tunnel_relay(void *tunnel, int port, int fd)
{
    g_autoptr(GByteArray) first = g_byte_array_new();
    AUTO(peer_conn_closep) struct peer_conn *peer = reach_port(tunnel, port, first);

    if (peer)
        peer_conn_relay(peer, first, fd);
}

static const struct forward_ops tunnel_ops = { tunnel_ref, tunnel_relay, tunnel_unref };

struct tunnels *tunnels_new(struct cluster *cluster)
{
    struct tunnels *tunnels = g_atomic_rc_box_new0(struct tunnels);

    tunnels->cluster = cluster;
    tunnels->by_id = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, tunnel_end);
    return tunnels;
}

void tunnels_free(struct tunnels *tunnels)
{
    g_hash_table_unref(tunnels->by_id);
    g_rw_lock_writer_lock(&tunnels->using);
    tunnels->cluster = NULL;
    g_rw_lock_writer_unlock(&tunnels->using);
    g_atomic_rc_box_release_full(tunnels, tunnels_clear);
}

struct forwards *tunnels_forwards(struct tunnels *tunnels, const char *id, bool create)
{
    LOCKED(&tunnels->lock);
    struct tunnel *tunnel = g_hash_table_lookup(tunnels->by_id, id);

    if (!tunnel && create) {
        tunnel = g_atomic_rc_box_new0(struct tunnel);
        tunnel->tunnels = g_atomic_rc_box_acquire(tunnels);
        tunnel->id = g_strdup(id);
        tunnel->forwards = forwards_new(&tunnel_ops, tunnel);
        g_hash_table_insert(tunnels->by_id, tunnel->id, tunnel);
    }
    return tunnel ? forwards_ref(tunnel->forwards) : NULL;
}

/* The ids stay valid, since only the calling thread removes tunnels. */
static GList *list_ids(struct tunnels *tunnels)
{
    LOCKED(&tunnels->lock);

    return g_hash_table_get_keys(tunnels->by_id);
}

void tunnels_close_orphans(struct tunnels *tunnels)
{
    AUTO(cluster_record_clear) struct cluster_record record = { 0 };
    struct error ignored;

    if (clock_monotonic_ms() - tunnels->checked_ms < CHECK_INTERVAL_MS)
        return;

    g_autoptr(GList) ids = list_ids(tunnels);
    for (const GList *id = ids; id; id = id->next) {
        int found = records_get(tunnels->cluster, id->data, &record, &ignored);

        if (found < 0)
            break;
        if (!found) {
            LOCKED(&tunnels->lock);
            g_hash_table_remove(tunnels->by_id, id->data);
        }
    }
    tunnels->checked_ms = clock_monotonic_ms();
}
