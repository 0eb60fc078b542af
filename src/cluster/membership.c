#include "cluster/membership.h"

#include "base/lock.h"
#include "base/text.h"
#include "cluster/lru.h"
#include "sandbox/capacity.h"

#include <time.h>

enum { RETRY_MS = 250, ADVERTISE_MS = 1000, SMALL_CLUSTER = 32, LISTING_LIFE_MS = 1000 };

struct membership {
    _Atomic int64_t lease;
    _Atomic int64_t valid_until_ms;
    json_t *machines;

    GMutex advertising; /* for the three `advertised` members */
    json_t *advertised;
    int64_t advertised_lease;
    int64_t advertised_ms;

    GMutex lock; /* for all below */
    struct error last_error;
    GArray *listing;
    int64_t listed_ms;
};

/* This clock runs on while the host is suspended, as the lease's time in etcd does. */
static int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

struct membership *membership_new(void)
{
    struct membership *membership = g_new0(struct membership, 1);

    membership->machines = machine_list_usable();
    return membership;
}

void membership_free(struct membership *membership)
{
    json_decref(membership->machines);
    json_decref(membership->advertised);
    g_clear_pointer(&membership->listing, g_array_unref);
    g_free(membership);
}

/* The room is rounded down to three bits, so that it does not change with every page of memory. */
static int rough_room(struct cluster *cluster)
{
    unsigned room = (unsigned)capacity_room(cluster->supervisor, GIB, 0);
    unsigned dropped = room < 8 ? 0 : g_bit_storage(room) - 3;

    return (int)(room >> dropped << dropped);
}

void membership_describe(struct cluster *cluster, struct node *out)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(cluster->supervisor->sandboxes);
    struct reservations *reservations = cluster->artifacts->store->reservations;

    *out = (struct node){
        .version = RAMET_VERSION,
        .incarnation = cluster->incarnation,
        .cpuid = cpuid_of_host(),
        .cpuinfo = machine_cpuinfo_digest(),
        .draining = cluster->draining,
        .room = cluster->draining ? 0 : rough_room(cluster),
        .cpus = g_get_num_processors(),
        .memory_bytes = (int64_t)reservations_measure(reservations, RESOURCE_MEMORY).total_bytes,
    };
    g_strlcpy(out->name, cluster->node, sizeof(out->name));
    g_strlcpy(out->address, cluster->address, sizeof(out->address));
    node_set_machines(out, cluster->membership->machines);
    lru_describe_latest(cluster->lru, out);
    for (guint i = 0; i < sandboxes->len; i++) {
        enum sandbox_state state = sandbox_state(sandboxes->pdata[i]);

        out->running += sandbox_state_is_live(state);
        out->paused += state == SANDBOX_PAUSED;
    }
}

static void extend(struct cluster *cluster, int64_t asked_ms)
{
    cluster->membership->valid_until_ms = asked_ms + cluster->config->lease_ms * 2 / 3;
}

static int refuse_name(const struct cluster *cluster, const struct node *other, struct error *err)
{
    return error_set(err, ERROR_CONFLICT,
                     "the node at %s is already named '%s'; set node under [cluster] in "
                     "config.ini, or if that one is gone, wait until its lease ends",
                     other->address, cluster->node);
}

int membership_join(struct cluster *cluster, struct error *err)
{
    g_autofree char *key = g_strconcat(NODES, cluster->node, NULL);
    AUTO_JSON *earlier = etcd_get_lenient(cluster->etcd, key, err);
    struct error ignored;
    struct node node;

    if (!earlier)
        return -1;
    node_from_json(etcd_value(earlier), &node);
    if (etcd_value(earlier) && !membership_is_self(cluster, &node))
        return refuse_name(cluster, &node, err);
    membership_describe(cluster, &node);
    node.room = 0; /* until this node serves requests */

    int64_t asked_ms = now_ms();
    int64_t lease = etcd_grant(cluster->etcd, cluster->config->lease_ms, err);
    AUTO_JSON *description = node_to_json(&node);
    AUTO_JSON *txn = etcd_begin();

    etcd_if_revision(cluster->etcd, txn, key, json_get_int(earlier, "revision"));
    etcd_then_put(cluster->etcd, txn, key, description, lease);

    int won = lease < 0 ? -1 : etcd_commit(cluster->etcd, txn, err);
    if (won <= 0)
        return won < 0
                   ? -1
                   : error_set(err, ERROR_CONFLICT,
                               "the record of node %s changed meanwhile; try again", cluster->node);

    /* Revoking the previous daemon's lease also deletes that daemon's pins. */
    if (json_get_int(earlier, "lease"))
        etcd_revoke(cluster->etcd, json_get_int(earlier, "lease"), &ignored);
    cluster->membership->lease = lease;
    extend(cluster, asked_ms);
    return 0;
}

void membership_leave(struct cluster *cluster)
{
    struct error ignored; /* then it expires */

    if (cluster->membership->lease)
        etcd_revoke(cluster->etcd, cluster->membership->lease, &ignored);
}

int64_t membership_beat(struct cluster *cluster)
{
    struct membership *membership = cluster->membership;
    int64_t asked_ms = now_ms();
    struct error err = { 0 };
    /* A node that lacks the cluster's new key can do nothing, so it lets its lease end. */
    int renewed = etcd_read_identity(cluster->etcd, &err);

    if (renewed >= 0)
        renewed = membership->lease ? etcd_renew(cluster->etcd, membership->lease, &err) : 0;
    if (renewed > 0)
        extend(cluster, asked_ms);
    if (renewed == 0) {
        membership->valid_until_ms = 0;
        membership->lease = 0;
        renewed = membership_join(cluster, &err) == 0;
    }

    LOCKED(&membership->lock);
    membership->last_error = renewed > 0 ? (struct error){ 0 } : err;
    return renewed > 0 ? cluster->config->lease_ms / 8 : RETRY_MS;
}

int64_t membership_lease(const struct cluster *cluster)
{
    return cluster->membership->lease;
}

int membership_check(const struct cluster *cluster, struct error *err)
{
    struct membership *membership = cluster->membership;

    if (now_ms() < membership->valid_until_ms)
        return 0;

    LOCKED(&membership->lock);
    return error_set(err, ERROR_UNAVAILABLE,
                     "node %s cannot renew its lease in etcd, so it serves nothing and its "
                     "sandboxes are suspended%s%s",
                     cluster->node, membership->last_error.message[0] ? ": " : "",
                     membership->last_error.message);
}

void membership_advertise(struct cluster *cluster)
{
    struct membership *membership = cluster->membership;
    g_autofree char *key = g_strconcat(NODES, cluster->node, NULL);
    int64_t lease = membership->lease;
    struct error ignored; /* the next call tries again */

    LOCKED(&membership->advertising);
    bool urgent = lease != membership->advertised_lease ||
                  json_get_flag(membership->advertised, "draining") != cluster->draining;
    if (!lease || membership_check(cluster, &ignored) < 0 ||
        (!urgent && now_ms() - membership->advertised_ms < ADVERTISE_MS))
        return;

    struct node self;
    membership_describe(cluster, &self);
    AUTO_JSON *description = node_to_json(&self);
    membership->advertised_ms = now_ms();
    if ((urgent || !json_equal(description, membership->advertised)) &&
        etcd_put(cluster->etcd, key, description, lease, &ignored) == 0) {
        json_decref(membership->advertised);
        membership->advertised = TAKE(description);
        membership->advertised_lease = lease;
    }
}

json_t *membership_values(struct cluster *cluster, struct error *err)
{
    return etcd_list_values(cluster->etcd, &(struct etcd_range){ .prefix = NODES, .lenient = true },
                            err);
}

static GArray *recent_listing(struct membership *membership)
{
    LOCKED(&membership->lock);
    bool usable = membership->listing && membership->listing->len > SMALL_CLUSTER &&
                  now_ms() - membership->listed_ms < LISTING_LIFE_MS;

    return usable ? g_array_ref(membership->listing) : NULL;
}

GArray *membership_list(struct cluster *cluster, struct error *err)
{
    struct membership *membership = cluster->membership;
    GArray *nodes = recent_listing(membership);

    if (nodes)
        return nodes;

    AUTO_JSON *values = membership_values(cluster, err);
    if (!values)
        return NULL;
    nodes = g_array_set_size(node_array_new(), (guint)json_array_size(values));
    for (guint i = 0; i < nodes->len; i++)
        node_from_json(json_array_get(values, i), &g_array_index(nodes, struct node, i));

    LOCKED(&membership->lock);
    g_clear_pointer(&membership->listing, g_array_unref);
    membership->listing = g_array_ref(nodes);
    membership->listed_ms = now_ms();
    return nodes;
}

int membership_find(struct cluster *cluster, const char *name, struct node *out, struct error *err)
{
    g_autofree char *key = g_strconcat(NODES, name, NULL);
    AUTO_JSON *entry = etcd_get_lenient(cluster->etcd, key, err);

    if (!entry)
        return -1;
    if (!etcd_value(entry))
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no node named '%.100s'; see: ramet node ls", name);
    node_from_json(etcd_value(entry), out);
    return 0;
}

bool membership_is_self(const struct cluster *cluster, const struct node *node)
{
    return strcmp(node->incarnation.hex, cluster->incarnation.hex) == 0;
}
