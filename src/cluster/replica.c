#include "cluster/replica.h"

#include "base/lock.h"
#include "cluster/blobs.h"
#include "cluster/bucket.h"
#include "cluster/download.h"
#include "cluster/lru.h"
#include "cluster/pins.h"
#include "cluster/publish.h"
#include "cluster/reencrypt.h"
#include "store/manifest.h"
#include "store/objects.h"

#include <fcntl.h>
#include <sys/stat.h>

static int fetch_manifest(struct cluster *cluster, const char *id, struct error *err)
{
    g_autoptr(GBytes) file = bucket_get_manifest(cluster, id, err);

    return file ? store_write_manifest(cluster->artifacts->store, id, file, false, err) : -1;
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

static int keep_object(const struct downloaded *object, void *writer, struct error *err)
{
    return object_writer_replace(writer, &object->entry, object->stored, err);
}

/* The caller has read the manifest of these objects, so the thread's pin covers them. */
static int fetch_objects(struct store_remote *remote, GHashTable *digests, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(remote, remote);

    STORE_SCOPE(cluster->artifacts->store);
    AUTO(object_writer_freep)
    struct object_writer *writer = object_writer_new(cluster->artifacts->store);
    AUTO(pack_map_clear) struct pack_map map = pack_map_new();
    uint64_t added = 0;

    if (pin_take(cluster, err) < 0 || download_locate(cluster, digests, &map, err) < 0 ||
        download_objects(cluster, &map, digests, keep_object, writer, err) < 0)
        return finish_transfer(cluster, -1, err);
    return finish_transfer(cluster, object_writer_finish(writer, &added, err), err);
}

static int fetch_root(struct cluster *cluster, enum stored_kind kind, const char *digest,
                      struct error *err)
{
    return kind == STORED_MANIFEST ? fetch_manifest(cluster, digest, err)
                                   : fetch_blob(cluster, kind, digest, err);
}

static int fetch(struct store_remote *remote, enum stored_kind kind, const char *digest,
                 struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(remote, remote);

    if (kind == STORED_OBJECT) {
        g_autoptr(GHashTable) one = digest_set_new();

        g_hash_table_add(one, g_strdup(digest));
        return fetch_objects(remote, one, err);
    }

    PIN_SCOPE(cluster);
    pin_note(kind, digest);
    if (pin_take(cluster, err) < 0)
        return -1;

    int result = fetch_root(cluster, kind, digest, err);
    if (result < 0 && reencrypt_missing(cluster, kind, digest, err))
        result = fetch_root(cluster, kind, digest, err);
    return finish_transfer(cluster, result, err);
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
    digest_to_bytes(keyring_identity(cluster->keyring)->manifest_key.hex, store->key);
    store->remote = &cluster->remote;
}
