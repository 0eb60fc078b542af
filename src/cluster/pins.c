#include "cluster/pins.h"

#include "base/lock.h"
#include "base/text.h"
#include "cluster/bucket.h"
#include "cluster/membership.h"
#include "cluster/pack_map.h"

enum { POLL_MS = 50, BATCH_WAIT_MS = 120 * 1000, MAX_SEEN = 256 * 1024 };

struct existence_cache {
    GMutex lock;
    int64_t gc_epoch;
    GHashTable *seen;
};

static _Thread_local struct pin {
    int depth;
    char *key;     /* set once the pin may be in etcd */
    json_t *roots; /* a set */
    json_t *manifests;
    json_t *maps;
    bool announced;
    size_t safe;      /* how many of the roots are protected */
    int64_t gc_epoch; /* identifies the interval between two batches; 0 during a batch */
} pin;

struct existence_cache *existence_cache_new(void)
{
    struct existence_cache *cache = g_new0(struct existence_cache, 1);

    cache->seen = digest_set_new();
    return cache;
}

void existence_cache_free(struct existence_cache *cache)
{
    g_hash_table_unref(cache->seen);
    g_free(cache);
}

struct cluster *pin_enter(struct cluster *cluster)
{
    if (pin.depth++ == 0) {
        pin.roots = json_object();
        pin.manifests = json_array();
        pin.maps = json_object();
    }
    return cluster;
}

void pin_leave(struct cluster *cluster)
{
    struct error ignored; /* the pin then ends with the lease */

    if (--pin.depth > 0)
        return;
    if (pin.announced)
        etcd_delete(cluster->etcd, pin.key, &ignored);
    g_free(pin.key);
    json_decref(pin.roots);
    json_decref(pin.manifests);
    json_decref(pin.maps);
    pin = (struct pin){ 0 };
}

static void note(const char *folder, const char *digest)
{
    g_autofree char *root = g_strjoin("/", folder, digest, NULL);

    json_object_set_new(pin.roots, root, json_true());
}

void pin_note(enum stored_kind kind, const char *digest)
{
    note(store_folder_name(kind), digest);
    if (kind != STORED_MANIFEST)
        return;
    for (size_t i = json_array_size(pin.manifests); i > 0; i--)
        if (strcmp(json_string_value(json_array_get(pin.manifests, i - 1)), digest) == 0)
            json_array_remove(pin.manifests, i - 1);
    json_array_append_new(pin.manifests, json_string(digest));
}

void pin_note_pack(const char *key)
{
    note(BUCKET_PACKS, pack_name(key).hex);
}

const json_t *pin_manifests(void)
{
    return pin.manifests;
}

json_t *pin_maps(void)
{
    return pin.maps;
}

static int announce(struct cluster *cluster, struct error *err)
{
    AUTO_JSON *txn = etcd_begin();
    int64_t lease = membership_lease(cluster);

    if (!pin.key) {
        g_autofree char *random = text_random_hex(16);
        pin.key = g_strconcat(PINS, random, NULL);
    }
    pin_guard(cluster, txn);
    etcd_then_put(cluster->etcd, txn, pin.key, pin.roots, lease);

    int committed = lease ? etcd_commit(cluster->etcd, txn, err) : 0;
    if (committed <= 0)
        return committed < 0 ? -1
                             : error_set(err, ERROR_UNAVAILABLE, "node %s lost its lease meanwhile",
                                         cluster->node);
    pin.announced = true;
    return 0;
}

static const json_t *entry_of(const json_t *entries, const char *key)
{
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (strcmp(json_get_text(json_array_get(entries, i), "key"), key) == 0)
            return json_array_get(entries, i);
    return NULL;
}

static bool names(const json_t *digests, const char *name)
{
    return json_object_getn(digests, name, strnlen(name, PIN_DIGITS));
}

/* A pack, and a root of format 1, has its own digest as its name. */
static bool threatens_pin(const struct identity *identity, const json_t *batch)
{
    const json_t *digests = json_object_get(etcd_value(batch), "digests");
    const char *root;
    json_t *unused;

    json_object_foreach (pin.roots, root, unused) {
        const char *digest = strchr(root, '/') + 1;

        if (digests &&
            (names(digests, digest) || names(digests, keys_hide(identity->current, digest).hex) ||
             (identity->previous && names(digests, keys_hide(identity->previous, digest).hex))))
            return true;
    }
    return false;
}

/* Waits for a batch that is under way, if need be. A batch that begins later sees the pin. */
static int await_batch(struct cluster *cluster, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + BATCH_WAIT_MS;

    for (int64_t awaited = 0; clock_monotonic_ms() < deadline_ms;) {
        AUTO_JSON *entries = etcd_list(cluster->etcd, &(struct etcd_range){ .prefix = SWEEP }, err);
        const json_t *entry = entry_of(entries, SWEEP_BATCH);
        int64_t batch = json_get_int(entry, "revision");

        if (!entries)
            return -1;
        if (!threatens_pin(keyring_identity(cluster->keyring), entry) ||
            (awaited && batch != awaited)) {
            pin.gc_epoch = batch ? 0 : json_get_int(entry_of(entries, SWEEP_COUNT), "revision") + 1;
            return 0;
        }
        awaited = batch;
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
    return error_set(err, ERROR_UNAVAILABLE, "a collection in S3 has been in the way for %d s",
                     BATCH_WAIT_MS / 1000);
}

int pin_take(struct cluster *cluster, struct error *err)
{
    if (pin.safe == json_object_size(pin.roots))
        return 0;
    if (announce(cluster, err) < 0 || await_batch(cluster, err) < 0)
        return -1;
    pin.safe = json_object_size(pin.roots);
    return 0;
}

void pin_guard(const struct cluster *cluster, json_t *txn)
{
    if (pin.announced)
        etcd_if_present(cluster->etcd, txn, pin.key);
}

bool pin_has_seen(struct cluster *cluster, const char *digest)
{
    struct existence_cache *cache = cluster->existence_cache;

    LOCKED(&cache->lock);
    return pin.gc_epoch && pin.gc_epoch == cache->gc_epoch &&
           g_hash_table_contains(cache->seen, digest);
}

void pin_saw(struct cluster *cluster, const char *digest)
{
    struct existence_cache *cache = cluster->existence_cache;

    LOCKED(&cache->lock);
    if (!pin.gc_epoch || pin.gc_epoch < cache->gc_epoch)
        return;
    if (pin.gc_epoch > cache->gc_epoch || g_hash_table_size(cache->seen) >= MAX_SEEN)
        g_hash_table_remove_all(cache->seen);
    cache->gc_epoch = pin.gc_epoch;
    g_hash_table_add(cache->seen, g_strdup(digest));
}
