#include "cluster/tunnels.h"

#include "base/lock.h"
#include "cluster/peer_conn.h"
#include "cluster/records.h"
#include "sandbox/forwards.h"

enum { TEND_MS = 5000 };

/* Each stand-in holds a reference, since a connection may outlast the cluster. */
struct tunnels {
    struct tunnel tunnel;
    GRWLock using; /* for the next, which is NULL once it has closed */
    struct cluster *cluster;
    GMutex adding;
    struct sandbox_table *stand_ins;
    int64_t tended_ms;
};

static struct peer_conn *reach(struct tunnels *tunnels, const char *id, int port, GByteArray *first)
{
    G_GNUC_UNUSED g_autoptr(GRWLockReaderLocker) using =
        g_rw_lock_reader_locker_new(&tunnels->using);
    struct cluster *cluster = tunnels->cluster;
    struct error ignored; /* as when a local port refuses */
    AUTO_JSON *entry = cluster ? records_get(cluster, id, &ignored) : NULL;
    AUTO_JSON *holder =
        records_is(entry, SANDBOX_RUNNING) ? records_owner(cluster, entry, &ignored) : NULL;
    AUTO(peer_conn_closep)
    struct peer_conn *peer_conn =
        json_is_object(holder) ? peer_conn_open(cluster, holder, &ignored) : NULL;
    g_autofree char *path = g_strdup_printf(PEER_ROUTES "sandboxes/%s/ports/%d", id, port);

    return peer_conn && peer_conn_upgrade(peer_conn, path, first, &ignored) == 0 ? TAKE(peer_conn)
                                                                                 : NULL;
}

static void carry(struct tunnel *tunnel, struct sandbox *stand_in, int port, int fd)
{
    g_autoptr(GByteArray) first = g_byte_array_new();
    AUTO(peer_conn_closep)
    struct peer_conn *peer_conn = reach((struct tunnels *)tunnel, stand_in->id, port, first);

    if (peer_conn)
        peer_conn_relay(peer_conn, first, fd);
}

static void clear(void *data)
{
    g_rw_lock_clear(&((struct tunnels *)data)->using);
}

static void unref(struct tunnel *tunnel)
{
    g_atomic_rc_box_release_full(tunnel, clear);
}

struct tunnels *tunnels_new(struct cluster *cluster)
{
    struct tunnels *tunnels = g_atomic_rc_box_new0(struct tunnels);

    tunnels->tunnel = (struct tunnel){ carry, unref };
    tunnels->cluster = cluster;
    tunnels->stand_ins = sandbox_table_new();
    return tunnels;
}

/* Its forwards first: their threads take references to it. */
static void drop(struct tunnels *tunnels, struct sandbox *stand_in)
{
    LOCKED(&tunnels->adding);
    g_mutex_lock(&stand_in->lock);
    stand_in->removed = true;
    g_mutex_unlock(&stand_in->lock);
    forwards_close(stand_in, 0);
    sandbox_table_remove(tunnels->stand_ins, stand_in);
}

void tunnels_free(struct tunnels *tunnels)
{
    g_autoptr(GPtrArray) stand_ins = sandbox_table_list(tunnels->stand_ins);

    for (guint i = 0; i < stand_ins->len; i++)
        drop(tunnels, stand_ins->pdata[i]);
    g_rw_lock_writer_lock(&tunnels->using);
    tunnels->cluster = NULL;
    g_rw_lock_writer_unlock(&tunnels->using);
    sandbox_table_free(tunnels->stand_ins);
    unref(&tunnels->tunnel);
}

struct sandbox *tunnels_stand_in(struct tunnels *tunnels, const json_t *entry, struct error *err)
{
    LOCKED(&tunnels->adding);
    struct sandbox *stand_in =
        sandbox_table_find_exact(tunnels->stand_ins, json_get_text(records_row(entry), "id"));

    if (stand_in)
        return stand_in;
    stand_in = records_sandbox(tunnels->cluster, entry, err);
    if (stand_in) {
        g_clear_pointer(&stand_in->name, g_free); /* which another may come to have */
        g_free(stand_in->reason);
        stand_in->reason = g_strdup("it was removed");
        stand_in->tunnel = g_atomic_rc_box_acquire(&tunnels->tunnel);
        sandbox_table_add(tunnels->stand_ins, &stand_in, 1, NULL, err);
    }
    return stand_in;
}

bool tunnels_lead_to(struct tunnels *tunnels, const char *id, int64_t port)
{
    AUTO(sandbox_unrefp)
    struct sandbox *stand_in = sandbox_table_find_exact(tunnels->stand_ins, id);
    AUTO_JSON *description = stand_in ? sandbox_describe(stand_in) : NULL;
    const json_t *ports = json_object_get(description, "ports");

    for (size_t i = 0; i < json_array_size(ports); i++)
        if (json_get_int(json_array_get(ports, i), "port") == port)
            return true;
    return false;
}

void tunnels_tend(struct tunnels *tunnels)
{
    struct error ignored;

    if (clock_monotonic_ms() - tunnels->tended_ms < TEND_MS)
        return;

    g_autoptr(GPtrArray) stand_ins = sandbox_table_list(tunnels->stand_ins);
    for (guint i = 0; i < stand_ins->len; i++) {
        struct sandbox *stand_in = stand_ins->pdata[i];
        AUTO_JSON *entry = records_get(tunnels->cluster, stand_in->id, &ignored);

        if (!entry)
            break;
        if (!etcd_value(entry))
            drop(tunnels, stand_in);
    }
    tunnels->tended_ms = clock_monotonic_ms();
}
