/* Joining and leaving the cluster, and the threads that keep this node in it. */
#include "cluster/context.h"

#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/bucket.h"
#include "cluster/lru.h"
#include "cluster/membership.h"
#include "cluster/ownership.h"
#include "cluster/pack_map.h"
#include "cluster/pins.h"
#include "cluster/rekey.h"
#include "cluster/replica.h"
#include "cluster/shared_catalog.h"
#include "cluster/shared_history.h"
#include "cluster/shared_ledger.h"
#include "cluster/token_index.h"
#include "cluster/tunnels.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

enum { FENCE_MS = 100, RECONCILE_MS = 250, TICK_MS = 1000, RESUME_RETRY_MS = 30 * 1000 };

static int name_node(struct cluster *cluster, struct error *err)
{
    char boot_id[64] = "";
    struct stat status;

    if (fstat(cluster->artifacts->home->dir, &status) < 0 ||
        io_read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot_id, sizeof(boot_id)) < 0)
        return error_sys(err, errno, "identify this node");

    g_autofree char *facts = g_strdup_printf("%s %lu %lu", boot_id, status.st_dev, status.st_ino);
    cluster->incarnation = digest_of(facts, strlen(facts));
    cluster->node = g_strdup(cluster->config->node ? cluster->config->node : g_get_host_name());
    if (text_check_name("the host's name", cluster->node, err) < 0)
        return error_set(err, err->kind, "%s; set node under [cluster] in config.ini",
                         err->message);
    return 0;
}

/* Returns the name of a node other than this one, or an empty text. Free with g_free. */
static char *find_other_node(struct cluster *cluster, struct error *err)
{
    AUTO_JSON *nodes = etcd_values(cluster->etcd, NODES, err);

    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const char *name = json_get_text(json_array_get(nodes, i), "name");

        if (name && strcmp(name, cluster->node) != 0)
            return g_strdup(name);
    }
    return nodes ? g_strdup("") : NULL;
}

/*
 * Moves a cluster from format 1 to 2, in one write. Its data is encrypted afterwards, while the
 * nodes serve. A node of format 1 cannot read that, so none may be left, and none starts
 * afterwards.
 */
static int upgrade(struct cluster *cluster, struct error *err)
{
    /* The nodes are read first, because a node of format 2 upgrades before it joins. */
    g_autofree char *other = find_other_node(cluster, err);

    if (!other || etcd_read_identity(cluster->etcd, err) < 0)
        return -1;

    struct identity identity = *keyring_identity(cluster->keyring);
    if (identity.format != 1)
        return 0;
    if (*other)
        return error_set(err, ERROR_CONFLICT,
                         "node %s runs ramet 0.1.0, which cannot read what this ramet stores; run "
                         "`ramet shutdown --pause` on every node of 0.1.0, and then start this one",
                         other);
    identity.format = CLUSTER_FORMAT;
    return etcd_write_identity(cluster->etcd, &identity, err) < 0 ? -1 : 0;
}

static int read_identity(struct cluster *cluster, struct error *err)
{
    int found = etcd_read_identity(cluster->etcd, err);

    if (found == 0)
        found = etcd_write_identity(cluster->etcd, keyring_identity(cluster->keyring), err);
    if (found < 0)
        return -1;

    const struct identity *identity = keyring_identity(cluster->keyring);
    if (identity->format > CLUSTER_FORMAT)
        return error_set(err, ERROR_UNSUPPORTED,
                         "it has format %ld and this ramet knows up to %d; upgrade ramet",
                         identity->format, CLUSTER_FORMAT);
    if (!identity->revision)
        return error_set(err, ERROR_CONFLICT, "its keys in etcd are being removed");
    return identity->format == 1 ? upgrade(cluster, err) : 0;
}

static const char *id_of(const struct cluster *cluster)
{
    return keyring_identity(cluster->keyring)->id.hex;
}

/* Returns 1 if this home has been in the cluster before, and 0 if it is new and may join. */
static int check_home(struct cluster *cluster, struct error *err)
{
    struct catalog *catalog = cluster->artifacts->catalog;
    AUTO_JSON *setting = catalog_get(catalog, CATALOG_SETTINGS, CLUSTER_IDENTITY, err);

    if (g_strcmp0(json_get_text(setting, "value"), id_of(cluster)) == 0)
        return 1;

    AUTO_JSON *sandboxes = catalog_list(catalog, CATALOG_SANDBOXES, err);
    if (json_array_size(sandboxes) > 0)
        return error_set(err, ERROR_CONFLICT,
                         "this home has %zu sandboxes from outside it; start without [cluster], "
                         "make snapshots of those that you need, and remove them all",
                         json_array_size(sandboxes));
    return sandboxes ? 0 : -1;
}

static int open_parts(struct cluster *cluster, struct error *err)
{
    if (cluster->closing < 0)
        return error_sys(err, errno, "create an eventfd");
    cluster->keyring = keyring_new(cluster->artifacts->home->dir, cluster->config->key_file, err);
    if (!cluster->keyring || name_node(cluster, err) < 0)
        return -1;
    cluster->etcd = etcd_new(cluster->config, cluster->keyring);
    cluster->s3 = s3_new(cluster->config);
    cluster->shared_history = shared_history_new(cluster, err);
    if (!cluster->shared_history || read_identity(cluster, err) < 0 || check_home(cluster, err) < 0)
        return -1;
    if (bucket_check(cluster, err) == 0)
        return 0;
    if (err->kind != ERROR_UNAVAILABLE)
        return -1;
    log_warn("%s", err->message); /* running sandboxes can be served without S3 */
    return 0;
}

struct cluster *cluster_open(struct supervisor *supervisor, struct error *err)
{
    struct cluster *cluster = g_new0(struct cluster, 1);

    cluster->supervisor = supervisor;
    cluster->artifacts = supervisor->artifacts;
    cluster->config = &supervisor->config->cluster;
    cluster->closing = eventfd(0, EFD_CLOEXEC);
    cluster->membership = membership_new();
    cluster->ownership = ownership_new();
    cluster->lru = lru_new();
    cluster->existence_cache = existence_cache_new();
    cluster->map_cache = map_cache_new();
    cluster->tunnels = tunnels_new(cluster);
    cluster->token_index = token_index_new();
    if (open_parts(cluster, err) == 0)
        return cluster;
    error_wrap(err, "join the cluster");
    cluster_close(cluster);
    return NULL;
}

static void *keep_lease(void *data)
{
    struct cluster *cluster = data;

    while (cluster_sleep(cluster, membership_beat(cluster)))
        continue;
    return NULL;
}

/* The fence has a thread that waits for nothing else, so that nothing can make it late. */
static void *fence(void *data)
{
    struct cluster *cluster = data;

    while (cluster_sleep(cluster, FENCE_MS))
        ownership_fence(cluster);
    return NULL;
}

static void *reconcile(void *data)
{
    struct cluster *cluster = data;

    while (cluster_sleep(cluster, RECONCILE_MS)) {
        ownership_reconcile(cluster);
        tunnels_close_orphans(cluster->tunnels);
        membership_advertise(cluster);
        token_index_follow(cluster);
    }
    return NULL;
}

/* In each period, the first node that takes the key "turn" collects for the whole cluster. */
static void collect_in_turn(struct cluster *cluster)
{
    AUTO_JSON *collector = json_pack("{s:s}", "node", cluster->node);
    struct error err;
    int64_t lease = etcd_grant(cluster->etcd, cluster->config->collect_ms * 9 / 10 + 1, &err);
    int turn = lease < 0 ? -1 : etcd_add(cluster->etcd, "turn", collector, lease, &err);
    uint64_t bytes = 0;

    if (turn > 0 && ownership_take_expired(cluster, &err) == 0 &&
        cluster_collect(cluster, false, &bytes, &err) == 0)
        log_info("freed %lu bytes in S3", bytes);
    else if (turn != 0)
        log_warn("collect in the cluster: %s", err.message);
}

/* Takes up an encryption that no node is working on. Returns how long to wait until the next try.
 */
static int64_t resume_encryption(struct cluster *cluster)
{
    struct error err;

    if (!identity_is_changing(keyring_identity(cluster->keyring)) ||
        cluster_check(cluster, &err) < 0 || rekey_resume(cluster, &err) == 0)
        return 0;
    if (err.kind == ERROR_CONFLICT)
        return cluster->config->lease_ms / 4;
    log_warn("%s", err.message);
    return RESUME_RETRY_MS;
}

static void *collect_periodically(void *data)
{
    struct cluster *cluster = data;
    int64_t period_ms = cluster->config->collect_ms;
    int64_t collect_ms = clock_monotonic_ms() + period_ms;
    int64_t resume_ms = 0;

    while (cluster_sleep(cluster, MIN(period_ms, TICK_MS))) {
        if (clock_monotonic_ms() >= resume_ms) {
            int64_t wait_ms = resume_encryption(cluster);

            resume_ms = clock_monotonic_ms() + wait_ms;
        }
        if (clock_monotonic_ms() >= collect_ms) {
            collect_in_turn(cluster);
            collect_ms = clock_monotonic_ms() + period_ms;
        }
    }
    return NULL;
}

static int choose_address(struct cluster *cluster, const char *port, struct error *err)
{
    const char *given = cluster->config->advertise;
    g_autofree char *host = given ? g_strdup(given) : etcd_local_address(cluster->etcd, err);
    const char *colon = host ? strrchr(host, ':') : NULL;

    if (!host)
        return -1;
    if (colon && g_hostname_is_ip_address(host))
        cluster->address = g_strdup_printf("[%s]:%s", host, port);
    else if (colon && !g_str_has_suffix(host, "]"))
        cluster->address = TAKE(host);
    else
        cluster->address = g_strdup_printf("%s:%s", host, port);
    return 0;
}

/* At a home's first join, offers its kernels, images and snapshots to the cluster. */
static int share_home_once(struct cluster *cluster, struct error *err)
{
    AUTO_JSON *setting = json_pack("{s:s, s:s}", "name", CLUSTER_IDENTITY, "value", id_of(cluster));
    int known = check_home(cluster, err);

    if (known != 0)
        return known;
    if (bucket_check(cluster, err) < 0 || shared_catalog_offer_own(cluster, err) < 0)
        return -1;
    return catalog_put(cluster->artifacts->catalog, CATALOG_SETTINGS, setting, true, err);
}

int cluster_join(struct cluster *cluster, const char *peer_port, struct error *err)
{
    replica_attach(cluster);
    ownership_attach(cluster);
    if (choose_address(cluster, peer_port, err) < 0 || membership_join(cluster, err) < 0)
        return error_wrap(err, "join the cluster");
    cluster->threads[0] = g_thread_new("lease", keep_lease, cluster);
    if (share_home_once(cluster, err) < 0 || ownership_review_catalog(cluster, err) < 0)
        return error_wrap(err, "join the cluster");

    shared_catalog_attach(cluster);
    shared_ledger_attach(cluster);
    return 0;
}

void cluster_start(struct cluster *cluster)
{
    ownership_begin(cluster);
    membership_advertise(cluster);
    cluster->threads[1] = g_thread_new("fence", fence, cluster);
    cluster->threads[2] = g_thread_new("reconcile", reconcile, cluster);
    cluster->threads[3] = g_thread_new("collect", collect_periodically, cluster);
    cluster->threads[4] = g_thread_new("publish", shared_history_run, cluster);
    log_info("joined the cluster as node %s, at %s", cluster->node, cluster->address);
}

static bool runs_nothing(struct catalog *catalog)
{
    struct error ignored;
    AUTO_JSON *rows = catalog_list(catalog, CATALOG_SANDBOXES, &ignored);

    for (size_t i = 0; i < json_array_size(rows); i++)
        if (g_strcmp0(json_get_text(json_array_get(rows, i), "state"),
                      sandbox_state_name(SANDBOX_RUNNING)) == 0)
            return false;
    return rows;
}

void cluster_stop(struct cluster *cluster)
{
    /* S3 can draw out the last publication, and the lease must not run out meanwhile. */
    if (cluster->threads[4])
        shared_history_finish(cluster->shared_history);
    g_clear_pointer(&cluster->threads[4], g_thread_join);
    eventfd_write(cluster->closing, 1);
    for (size_t i = 0; i < COUNT_OF(cluster->threads); i++)
        g_clear_pointer(&cluster->threads[i], g_thread_join);
}

void cluster_close(struct cluster *cluster)
{
    tunnels_free(cluster->tunnels);
    if (runs_nothing(cluster->artifacts->catalog))
        membership_leave(cluster);

    cluster->supervisor->ownership = NULL;
    cluster->artifacts->store->remote = NULL;
    catalog_set_backend(cluster->artifacts->catalog, NULL);
    g_clear_pointer(&cluster->shared_history, shared_history_free);
    existence_cache_free(cluster->existence_cache);
    map_cache_free(cluster->map_cache);
    token_index_free(cluster->token_index);
    lru_free(cluster->lru);
    ownership_free(cluster->ownership);
    membership_free(cluster->membership);
    g_clear_pointer(&cluster->s3, s3_free);
    g_clear_pointer(&cluster->etcd, etcd_free);
    g_clear_pointer(&cluster->keyring, keyring_free);
    closep(&cluster->closing);
    g_free(cluster->node);
    g_free(cluster->address);
    g_free(cluster);
}

struct cluster_secrets cluster_secrets(const struct cluster *cluster)
{
    const struct identity *identity = keyring_identity(cluster->keyring);

    return (struct cluster_secrets){ .api_key_digits = identity->api_key.hex,
                                     .peer_key = identity->current->peer.hex,
                                     .certificate = identity->current->certificate,
                                     .private_key = identity->current->private_key };
}

bool cluster_accepts_peer(const struct cluster *cluster, const char *peer_key)
{
    return keyring_accepts_peer(cluster->keyring, peer_key);
}

void cluster_certify_peer(const struct cluster *cluster, void *tls_session)
{
    gnutls_credentials_set(tls_session, GNUTLS_CRD_CERTIFICATE,
                           keyring_identity(cluster->keyring)->current->credentials);
}

const char *cluster_node_name(const struct cluster *cluster)
{
    return cluster->node;
}

uint64_t cluster_s3_bytes(struct cluster *cluster, bool sent)
{
    return s3_traffic(cluster->s3, sent);
}

uint64_t cluster_s3_requests(struct cluster *cluster)
{
    return s3_requests(cluster->s3);
}
