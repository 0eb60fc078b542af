#include "cluster/membership.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/lru.h"
#include "sandbox/capacity.h"

#include <time.h>

enum { RETRY_MS = 250, ADVERTISE_MS = 1000, SMALL_CLUSTER = 32, LISTING_LIFE_MS = 1000 };

struct membership {
    _Atomic int64_t lease;
    _Atomic int64_t valid_until_ms;
    json_t *machines;

    GMutex advertising; /* for the next three */
    json_t *advertised;
    int64_t advertised_lease;
    int64_t advertised_ms;

    GMutex lock; /* for all below */
    struct error trouble;
    json_t *listing;
    int64_t listed_ms;
};

/* Goes on while the host is suspended, as etcd's does. */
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
    json_decref(membership->listing);
    g_free(membership);
}

/* Rounded down to three bits, so that it does not change with every page of memory. */
static int rough_room(struct cluster *cluster)
{
    unsigned room = (unsigned)capacity_room(cluster->host, GIB, 0);
    unsigned dropped = room < 8 ? 0 : g_bit_storage(room) - 3;

    return (int)(room >> dropped << dropped);
}

json_t *membership_describe(struct cluster *cluster)
{
    struct host *host = cluster->host;
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(host->sandboxes);
    int running = 0;
    int paused = 0;

    for (guint i = 0; i < sandboxes->len; i++) {
        running += sandbox_is_live(sandboxes->pdata[i]);
        paused += sandbox_state(sandboxes->pdata[i]) == SANDBOX_PAUSED;
    }
    return json_pack(
        "{s:s, s:s, s:s, s:s, s:b, s:i, s:i, s:i, s:i, s:I, s:O, s:s, s:o}", "name", cluster->node,
        "home", cluster->home.hex, "address", cluster->address, "version", RAMET_VERSION,
        "draining", (bool)cluster->draining, "running", running, "paused", paused, "room",
        cluster->draining ? 0 : rough_room(cluster), "cpus", (int)g_get_num_processors(),
        "memory_bytes",
        (json_int_t)reservations_measure(host->store->reservations, RESOURCE_MEMORY).total_bytes,
        "machines", cluster->membership->machines, "host_cpu", machine_host_cpu().hex, "has",
        lru_latest(cluster->lru, HAS_DIGITS));
}

static void extend(struct cluster *cluster, int64_t asked_ms)
{
    cluster->membership->valid_until_ms = asked_ms + cluster->config->lease_ms * 2 / 3;
}

static int refuse_name(const struct cluster *cluster, const json_t *other, struct error *err)
{
    return error_set(err, ERROR_CONFLICT,
                     "the node at %s is already named '%s'; set node under [cluster] in "
                     "config.ini, or if that one is gone, wait until its lease ends",
                     json_get_text(other, "address"), cluster->node);
}

int membership_join(struct cluster *cluster, struct error *err)
{
    g_autofree char *key = g_strconcat(NODES, cluster->node, NULL);
    AUTO_JSON *earlier = etcd_get(cluster->etcd, key, err);
    struct error ignored;

    if (!earlier)
        return -1;
    if (etcd_value(earlier) && !membership_is_self(cluster, etcd_value(earlier)))
        return refuse_name(cluster, etcd_value(earlier), err);

    int64_t asked_ms = now_ms();
    int64_t lease = etcd_grant(cluster->etcd, cluster->config->lease_ms, err);
    AUTO_JSON *description = membership_describe(cluster);
    AUTO_JSON *txn = etcd_begin();
    json_object_set_new(description, "room", json_integer(0)); /* until it serves */
    etcd_if_revision(cluster->etcd, txn, key, json_get_int(earlier, "revision"));
    etcd_then_put(cluster->etcd, txn, key, description, lease);

    int won = lease < 0 ? -1 : etcd_commit(cluster->etcd, txn, err);
    if (won <= 0)
        return won < 0
                   ? -1
                   : error_set(err, ERROR_CONFLICT,
                               "the record of node %s changed meanwhile; try again", cluster->node);

    /* With the last daemon's lease go its holds. */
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
    int renewed = membership->lease ? etcd_renew(cluster->etcd, membership->lease, &err) : 0;

    if (renewed > 0)
        extend(cluster, asked_ms);
    if (renewed == 0) {
        membership->valid_until_ms = 0;
        membership->lease = 0;
        renewed = membership_join(cluster, &err) == 0;
    }

    LOCKED(&membership->lock);
    membership->trouble = renewed > 0 ? (struct error){ 0 } : err;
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
                     "sandboxes are frozen%s%s",
                     cluster->node, membership->trouble.message[0] ? ": " : "",
                     membership->trouble.message);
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

    AUTO_JSON *description = membership_describe(cluster);
    membership->advertised_ms = now_ms();
    if ((urgent || !json_equal(description, membership->advertised)) &&
        etcd_put(cluster->etcd, key, description, lease, &ignored) == 0) {
        json_decref(membership->advertised);
        membership->advertised = TAKE(description);
        membership->advertised_lease = lease;
    }
}

static json_t *recent_listing(struct membership *membership)
{
    LOCKED(&membership->lock);
    bool usable = json_array_size(membership->listing) > SMALL_CLUSTER &&
                  now_ms() - membership->listed_ms < LISTING_LIFE_MS;

    return usable ? json_incref(membership->listing) : NULL;
}

json_t *membership_list(struct cluster *cluster, struct error *err)
{
    struct membership *membership = cluster->membership;
    json_t *nodes = recent_listing(membership);

    if (nodes)
        return nodes;
    nodes = etcd_values(cluster->etcd, NODES, err);

    LOCKED(&membership->lock);
    json_decref(membership->listing);
    membership->listing = json_incref(nodes);
    membership->listed_ms = now_ms();
    return nodes;
}

json_t *membership_find(struct cluster *cluster, const char *name, struct error *err)
{
    g_autofree char *key = g_strconcat(NODES, name, NULL);
    AUTO_JSON *entry = etcd_get(cluster->etcd, key, err);

    if (entry && !etcd_value(entry))
        error_set(err, ERROR_NOT_FOUND, "there is no node named '%.100s'; see: ramet node ls",
                  name);
    return json_incref(etcd_value(entry));
}

bool membership_is_self(const struct cluster *cluster, const json_t *node)
{
    return g_strcmp0(json_get_text(node, "home"), cluster->home.hex) == 0;
}
