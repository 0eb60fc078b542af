#include "cluster/spread.h"

#include "base/lock.h"
#include "base/parallel.h"
#include "cluster/membership.h"
#include "cluster/placement.h"
#include "sandbox/saved.h"

#define PURPOSE "fork"

enum { MAX_REFUSALS = 8 };

struct share {
    json_t *node;
    struct channel *channel;
    int room;
    int count;
    json_t *order;
    json_t *items;
    struct error failure;
};

static void share_clear(void *data)
{
    struct share *share = data;

    g_clear_pointer(&share->channel, channel_close);
    json_decref(share->node);
    json_decref(share->order);
    json_decref(share->items);
}

void spread_clear(struct spread *spread)
{
    g_clear_pointer(&spread->shares, g_array_unref);
}

static struct share *share_at(const struct spread *spread, guint index)
{
    return &g_array_index(spread->shares, struct share, index);
}

/* Adds a share if the node has room. Returns that room. */
static int ask_for_room(struct spread *spread, json_t *node, struct error *err)
{
    AUTO_JSON *question = json_pack("{s:I}", "memory_bytes",
                                    (json_int_t)spread->parent->profile.machine.memory_bytes);
    AUTO(channel_closep)
    struct channel *channel = channels_take(spread->channels, spread->cluster, node, err);
    AUTO_JSON *answer =
        channel ? channel_call(channel, LINK_ROUTES "room", question, spread->hangup_fd, err)
                : NULL;
    struct share share = { .room = (int)CLAMP(json_get_int(answer, "room"), 0, FORK_MAX_CHILDREN) };

    if (!answer)
        return -1;
    channels_put_back(spread->channels, TAKE(channel));
    if (share.room > 0) {
        share.node = json_incref(node);
        g_array_append_val(spread->shares, share);
    }
    return share.room;
}

static void deal(const struct spread *spread, int count, bool evenly)
{
    for (guint i = 0; count > 0; i = (i + 1) % spread->shares->len) {
        struct share *share = share_at(spread, i);
        int more = MIN(share->room - share->count, evenly ? 1 : count);

        share->count += more;
        count -= more;
    }
}

int spread_plan(struct spread *spread, int count, const char *node, bool evenly, struct error *err)
{
    const struct profile *profile = &spread->parent->profile;
    AUTO_JSON *wish =
        placement_wish_saved(profile->document, machine_host_cpu().hex, profile->image_digest);
    int refusals = 0;
    int room = 0;

    json_object_set_new(wish, "node", json_text(node));
    spread_clear(spread);
    spread->shares = g_array_new(FALSE, TRUE, sizeof(struct share));
    g_array_set_clear_func(spread->shares, share_clear);

    AUTO_JSON *nodes = placement_rank(spread->cluster, wish, err);
    for (size_t i = 0; i < json_array_size(nodes) && refusals < MAX_REFUSALS &&
                       (evenly ? (int)spread->shares->len : room) < count;
         i++) {
        json_t *other = json_array_get(nodes, i);
        int more =
            membership_is_self(spread->cluster, other) ? 0 : ask_for_room(spread, other, err);

        if (more < 0 && (node || err->kind == ERROR_CANCELLED))
            return -1;
        refusals += more <= 0;
        room += MAX(more, 0);
    }
    deal(spread, MIN(room, count), evenly);
    return nodes ? MIN(room, count) : -1;
}

json_t *spread_names(const struct spread *spread)
{
    json_t *names = json_array();

    for (guint i = 0; spread->shares && i < spread->shares->len; i++)
        json_array_append(names, json_object_get(share_at(spread, i)->node, "name"));
    return names;
}

/* The manifest has no row anywhere: the caller's hold keeps it until the children have started. */
static json_t *send_capture(const struct spread *spread, struct capture *capture, struct error *err)
{
    struct store *store = spread->cluster->host->store;
    struct sandbox *parent = spread->parent;
    uint64_t added = 0;
    struct digest id;
    AUTO_JSON *manifest = saved_write(store, capture, &parent->profile, true, &added, err);

    if (!manifest || saved_commit(store, manifest, PURPOSE, false, &id, err) < 0 ||
        store_publish(store, id.hex, err) < 0)
        return NULL;

    LOCKED(&parent->busy);
    json_t *row = sandbox_to_row(parent);
    json_object_set_new(row, "token", json_string(""));
    return json_pack("{s:s, s:o, s:O}", "manifest", id.hex, "parent", row, "warnings",
                     capture->warnings);
}

struct errand {
    const struct spread *spread;
    const char *path;
};

static void run_share(int index, void *data)
{
    const struct errand *errand = data;
    struct share *share = share_at(errand->spread, (guint)index);
    AUTO_JSON *reply = share->channel ? channel_call(share->channel, errand->path, share->order,
                                                     errand->spread->hangup_fd, &share->failure)
                                      : NULL;

    if (json_array_size(json_object_get(reply, "items")) == (size_t)share->count)
        share->items = json_incref(json_object_get(reply, "items"));
    else if (reply)
        error_set(&share->failure, ERROR_INTERNAL, "another node did not answer for each child");
}

json_t *spread_run(struct spread *spread, struct capture *capture, const char *route,
                   const json_t *order, json_t *(*stand_in)(const struct error *why),
                   struct error *err)
{
    STORE_HELD(spread->cluster->host->store);
    AUTO_JSON *common = send_capture(spread, capture, err);
    AUTO_JSON *items = json_array();
    g_autofree char *path = g_strconcat(LINK_ROUTES, route, NULL);
    int64_t index = json_get_int(order, "first_index");

    if (!common)
        return NULL;
    json_object_update_missing(common, (json_t *)order);
    for (guint i = 0; i < spread->shares->len; i++) {
        struct share *share = share_at(spread, i);

        share->channel =
            channels_take(spread->channels, spread->cluster, share->node, &share->failure);
        share->order = json_deep_copy(common);
        json_object_update_new(share->order, json_pack("{s:I, s:i}", "first_index",
                                                       (json_int_t)index, "count", share->count));
        index += share->count;
    }
    parallel_for((int)spread->shares->len, FORK_MAX_CHILDREN, run_share,
                 &(struct errand){ spread, path });

    for (guint i = 0; i < spread->shares->len; i++) {
        struct share *share = share_at(spread, i);

        if (!share->items && !stand_in) {
            *err = share->failure;
            return NULL;
        }
        for (int child = 0; child < share->count && !share->items; child++)
            json_array_append_new(items, stand_in(&share->failure));
        json_array_extend(items, share->items);
        if (share->items)
            channels_put_back(spread->channels, TAKE(share->channel));
    }
    return TAKE(items);
}

int spread_receive(struct cluster *cluster, const json_t *order, struct delivery *out,
                   struct error *err)
{
    struct host *host = cluster->host;

    if (cluster->draining)
        return error_set(err, ERROR_LIMIT, "it is drained");
    out->parent = sandbox_from_row(json_object_get(order, "parent"), host->config.network, err);

    AUTO_JSON *manifest =
        out->parent ? manifest_get(host->store, json_get_text(order, "manifest"), PURPOSE, err)
                    : NULL;
    if (!manifest || saved_check_disk(host->store, manifest, false, err) < 0)
        return -1;
    out->capture = saved_load(host->store, manifest, err);
    return out->capture
               ? json_array_extend(out->capture->warnings, json_object_get(order, "warnings"))
               : -1;
}

void delivery_clear(struct delivery *delivery)
{
    g_clear_pointer(&delivery->parent, sandbox_unref);
    g_clear_pointer(&delivery->capture, capture_unref);
}
