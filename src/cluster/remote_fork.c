#include "cluster/remote_fork.h"

#include "base/lock.h"
#include "base/parallel.h"
#include "cluster/membership.h"
#include "cluster/placement.h"
#include "vm/snapshot_io.h"

#define PURPOSE "fork"

enum { MAX_REFUSALS = 8 };

struct share {
    json_t *node;
    struct peer_conn *peer_conn;
    int room;
    int count;
    json_t *order;
    json_t *items;
    struct error failure;
};

static void share_clear(void *data)
{
    struct share *share = data;

    g_clear_pointer(&share->peer_conn, peer_conn_close);
    json_decref(share->node);
    json_decref(share->order);
    json_decref(share->items);
}

void remote_fork_clear(struct remote_fork *remote_fork)
{
    g_clear_pointer(&remote_fork->shares, g_array_unref);
}

static struct share *share_at(const struct remote_fork *remote_fork, guint index)
{
    return &g_array_index(remote_fork->shares, struct share, index);
}

/* Adds a share if the node has room. Returns that room. */
static int ask_for_room(struct remote_fork *remote_fork, json_t *node, struct error *err)
{
    AUTO_JSON *question = json_pack("{s:I}", "memory_bytes",
                                    (json_int_t)remote_fork->parent->spec.machine.memory_bytes);
    AUTO(peer_conn_closep)
    struct peer_conn *peer_conn =
        peer_conns_take(remote_fork->peer_conns, remote_fork->cluster, node, err);
    AUTO_JSON *answer = peer_conn ? peer_conn_call(peer_conn, PEER_ROUTES "room", question,
                                                   remote_fork->hangup_fd, err)
                                  : NULL;
    struct share share = { .room = (int)CLAMP(json_get_int(answer, "room"), 0, FORK_MAX_CHILDREN) };

    if (!answer)
        return -1;
    peer_conns_put_back(remote_fork->peer_conns, TAKE(peer_conn));
    if (share.room > 0) {
        share.node = json_incref(node);
        g_array_append_val(remote_fork->shares, share);
    }
    return share.room;
}

static void deal(const struct remote_fork *remote_fork, int count, bool evenly)
{
    for (guint i = 0; count > 0; i = (i + 1) % remote_fork->shares->len) {
        struct share *share = share_at(remote_fork, i);
        int more = MIN(share->room - share->count, evenly ? 1 : count);

        share->count += more;
        count -= more;
    }
}

int remote_fork_plan(struct remote_fork *remote_fork, int count, const char *node, bool evenly,
                     struct error *err)
{
    const struct spec *spec = &remote_fork->parent->spec;
    AUTO_JSON *wish =
        placement_wish_saved(spec->document, machine_host_cpu().hex, spec->image_digest);
    int refusals = 0;
    int room = 0;

    json_object_set_new(wish, "node", json_text(node));
    remote_fork_clear(remote_fork);
    remote_fork->shares = g_array_new(FALSE, TRUE, sizeof(struct share));
    g_array_set_clear_func(remote_fork->shares, share_clear);

    AUTO_JSON *nodes = placement_rank(remote_fork->cluster, wish, err);
    for (size_t i = 0; i < json_array_size(nodes) && refusals < MAX_REFUSALS &&
                       (evenly ? (int)remote_fork->shares->len : room) < count;
         i++) {
        json_t *other = json_array_get(nodes, i);
        int more = membership_is_self(remote_fork->cluster, other)
                       ? 0
                       : ask_for_room(remote_fork, other, err);

        if (more < 0 && (node || err->kind == ERROR_CANCELLED))
            return -1;
        refusals += more <= 0;
        room += MAX(more, 0);
    }
    deal(remote_fork, MIN(room, count), evenly);
    return nodes ? MIN(room, count) : -1;
}

json_t *remote_fork_names(const struct remote_fork *remote_fork)
{
    json_t *names = json_array();

    for (guint i = 0; remote_fork->shares && i < remote_fork->shares->len; i++)
        json_array_append(names, json_object_get(share_at(remote_fork, i)->node, "name"));
    return names;
}

/* The manifest has no row anywhere: the caller's hold keeps it until the children have started. */
static json_t *send_capture(const struct remote_fork *remote_fork, struct capture *capture,
                            struct error *err)
{
    struct store *store = remote_fork->cluster->host->store;
    struct sandbox *parent = remote_fork->parent;
    uint64_t added = 0;
    struct digest id;
    AUTO(manifest_freep)
    struct manifest *manifest = snapshot_io_write(store, capture, &parent->spec, true, &added, err);

    if (!manifest || snapshot_io_commit(store, manifest, PURPOSE, false, &id, err) < 0 ||
        store_publish(store, id.hex, err) < 0)
        return NULL;

    LOCKED(&parent->busy);
    json_t *row = sandbox_to_row(parent);
    json_object_set_new(row, "token", json_string(""));
    return json_pack("{s:s, s:o, s:O}", "manifest", id.hex, "parent", row, "warnings",
                     capture->warnings);
}

struct errand {
    const struct remote_fork *remote_fork;
    const char *path;
};

static void run_share(int index, void *data)
{
    const struct errand *errand = data;
    struct share *share = share_at(errand->remote_fork, (guint)index);
    AUTO_JSON *reply = share->peer_conn
                           ? peer_conn_call(share->peer_conn, errand->path, share->order,
                                            errand->remote_fork->hangup_fd, &share->failure)
                           : NULL;

    if (json_array_size(json_object_get(reply, "items")) == (size_t)share->count)
        share->items = json_incref(json_object_get(reply, "items"));
    else if (reply)
        error_set(&share->failure, ERROR_INTERNAL, "another node did not answer for each child");
}

json_t *remote_fork_run(struct remote_fork *remote_fork, struct capture *capture, const char *route,
                        const json_t *order, json_t *(*stand_in)(const struct error *why),
                        struct error *err)
{
    STORE_LOCKED(remote_fork->cluster->host->store);
    AUTO_JSON *common = send_capture(remote_fork, capture, err);
    AUTO_JSON *items = json_array();
    g_autofree char *path = g_strconcat(PEER_ROUTES, route, NULL);
    int64_t index = json_get_int(order, "first_index");

    if (!common)
        return NULL;
    json_object_update_missing(common, (json_t *)order);
    for (guint i = 0; i < remote_fork->shares->len; i++) {
        struct share *share = share_at(remote_fork, i);

        share->peer_conn = peer_conns_take(remote_fork->peer_conns, remote_fork->cluster,
                                           share->node, &share->failure);
        share->order = json_deep_copy(common);
        json_object_update_new(share->order, json_pack("{s:I, s:i}", "first_index",
                                                       (json_int_t)index, "count", share->count));
        index += share->count;
    }
    parallel_for((int)remote_fork->shares->len, FORK_MAX_CHILDREN, run_share,
                 &(struct errand){ remote_fork, path });

    for (guint i = 0; i < remote_fork->shares->len; i++) {
        struct share *share = share_at(remote_fork, i);

        if (!share->items && !stand_in) {
            *err = share->failure;
            return NULL;
        }
        for (int child = 0; child < share->count && !share->items; child++)
            json_array_append_new(items, stand_in(&share->failure));
        json_array_extend(items, share->items);
        if (share->items)
            peer_conns_put_back(remote_fork->peer_conns, TAKE(share->peer_conn));
    }
    return TAKE(items);
}

int remote_fork_receive(struct cluster *cluster, const json_t *order, struct delivery *out,
                        struct error *err)
{
    struct host *host = cluster->host;

    if (cluster->draining)
        return error_set(err, ERROR_LIMIT, "it is drained");
    out->parent = sandbox_from_row(json_object_get(order, "parent"), host->config.network, err);

    AUTO(manifest_freep)
    struct manifest *manifest =
        out->parent ? manifest_get(host->store, json_get_text(order, "manifest"), PURPOSE, err)
                    : NULL;
    if (!manifest || snapshot_io_check_disk(host->store, manifest, false, err) < 0)
        return -1;
    out->capture = snapshot_io_load(host->store, manifest, err);
    return out->capture
               ? json_array_extend(out->capture->warnings, json_object_get(order, "warnings"))
               : -1;
}

void delivery_clear(struct delivery *delivery)
{
    g_clear_pointer(&delivery->parent, sandbox_unref);
    g_clear_pointer(&delivery->capture, capture_unref);
}
