#include "cluster/replica.h"

#include "base/lock.h"
#include "cluster/blobs.h"
#include "cluster/bucket.h"
#include "cluster/lru.h"
#include "cluster/pins.h"
#include "cluster/publish.h"
#include "store/manifest.h"

#include <fcntl.h>
#include <sys/stat.h>

/* Stores and frees `bytes`. NULL passes on the failure of the download. */
static int keep(struct cluster *cluster, int dir, const char *digest, GBytes *bytes,
                struct error *err)
{
    g_autoptr(GBytes) owned = bytes;
    uint64_t added = 0;

    return owned ? store_write(cluster->artifacts->store, dir, digest,
                               g_bytes_get_data(owned, NULL), g_bytes_get_size(owned), &added, err)
                 : -1;
}

static ino_t inode_of(const struct cluster *cluster, const char *path)
{
    struct stat status;

    return fstatat(cluster->artifacts->home->dir, path, &status, 0) == 0 ? status.st_ino : 0;
}

/* Threads that want the same file share one download. */
static int fetch_blob(struct cluster *cluster, enum stored_kind kind, const char *digest,
                      struct error *err)
{
    g_autofree char *path = bucket_name(kind, digest);
    ino_t before = inode_of(cluster, path);

    LOCKED(&cluster->fetching[g_str_hash(digest) % COUNT_OF(cluster->fetching)]);
    ino_t now = inode_of(cluster, path);
    return now != before || (now && kind == STORED_KERNEL) ? 0
                                                           : blob_fetch(cluster, kind, digest, err);
}

/* Ends a transfer. To the store's users, an object that the bucket lacks is damage. */
static int finish_transfer(struct cluster *cluster, int result, struct error *err)
{
    cluster->artifacts->store->has_garbage = true; /* the cache may be over its limit */
    return result < 0 && err->kind == ERROR_NOT_FOUND ? error_as(err, ERROR_DAMAGED) : result;
}

static int fetch(struct store_remote *remote, enum stored_kind kind, const char *digest,
                 struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(remote, remote);
    const struct home *home = cluster->artifacts->home;
    int result;

    PIN_SCOPE(cluster);
    pin_note(kind, digest);
    if (pin_take(cluster, NULL, err) < 0)
        return -1;
    if (kind == STORED_MANIFEST)
        result =
            keep(cluster, home->manifests, digest, bucket_get_manifest(cluster, digest, err), err);
    else if (kind == STORED_OBJECT)
        result = keep(cluster, home->objects, digest, bucket_get_object(cluster, digest, err), err);
    else
        result = fetch_blob(cluster, kind, digest, err);
    return finish_transfer(cluster, result, err);
}

struct download {
    struct cluster *cluster;
    GPtrArray *digests;
};

static int fetch_object(int index, void *data, struct error *err)
{
    const struct download *download = data;
    const char *digest = download->digests->pdata[index];

    return keep(download->cluster, download->cluster->artifacts->home->objects, digest,
                bucket_get_object(download->cluster, digest, err), err);
}

/* The caller has read the manifest of these objects, so the thread's pin covers them. */
static int fetch_objects(struct store_remote *remote, GHashTable *digests, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(remote, remote);
    g_autoptr(GPtrArray) missing = g_ptr_array_new();
    GHashTableIter each;
    void *digest;

    g_hash_table_iter_init(&each, digests);
    while (g_hash_table_iter_next(&each, &digest, NULL))
        if (faccessat(cluster->artifacts->home->objects, digest, F_OK, 0) < 0)
            g_ptr_array_add(missing, digest);
    if (missing->len == 0)
        return 0;

    PIN_SCOPE(cluster);
    if (pin_take(cluster, NULL, err) < 0 ||
        s3_in_parallel((int)missing->len, fetch_object, &(struct download){ cluster, missing },
                       err) < 0)
        return finish_transfer(cluster, -1, err);
    for (guint i = 0; i < missing->len; i++)
        pin_saw(cluster, missing->pdata[i]);
    return finish_transfer(cluster, 0, err);
}

static void enter(struct store_remote *remote)
{
    pin_enter(CLUSTER_OF(remote, remote));
}

static void leave(struct store_remote *remote)
{
    pin_leave(CLUSTER_OF(remote, remote));
}

static void use(struct store_remote *remote, enum stored_kind kind, const char *digest)
{
    pin_note(kind, digest);
    if (kind != STORED_LAYER)
        lru_note(CLUSTER_OF(remote, remote)->lru, digest);
}

static int publish_manifest(struct store_remote *remote, const char *manifest, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(remote, remote);

    lru_note(cluster->lru, manifest);
    return finish_transfer(cluster, publish(cluster, STORED_MANIFEST, manifest, err), err);
}

static void choose_cached(struct store_remote *remote, GHashTable *manifests, GHashTable *files)
{
    struct cluster *cluster = CLUSTER_OF(remote, remote);

    lru_choose(cluster->lru, cluster->artifacts->store, (uint64_t)cluster->config->cache_bytes,
               manifests, files);
}

void replica_attach(struct cluster *cluster)
{
    struct store *store = cluster->artifacts->store;

    cluster->remote = (struct store_remote){ .enter = enter,
                                             .leave = leave,
                                             .use = use,
                                             .fetch = fetch,
                                             .fetch_objects = fetch_objects,
                                             .publish = publish_manifest,
                                             .choose_cached = choose_cached };
    memcpy(store->key, cluster->keys.manifests, sizeof(store->key));
    store->remote = &cluster->remote;
}
