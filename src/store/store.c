#include "store/store.h"

#include "base/file.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* Other writers may take the room that a collection has made, so there are several. */
enum { MAX_COLLECTIONS = 8 };

static _Thread_local struct {
    int depth;
    struct pin_set *pins;
} scope;

DEFINE_CLEANUP(struct store *, store_close)

static int make_key(const struct home *home, struct error *err)
{
    uint8_t key[BLAKE3_KEY_LEN];

    io_random(key, sizeof(key));
    if (file_write(home->scratch, HOME_HOST_KEY, key, sizeof(key), true, err) < 0)
        return -1;
    if (renameat(home->scratch, HOME_HOST_KEY, home->dir, HOME_HOST_KEY) < 0 ||
        fsync(home->dir) < 0)
        return error_sys(err, errno, "create " HOME_HOST_KEY);
    return 0;
}

static int load_key(struct store *store, struct error *err)
{
    const struct home *home = store->home;

    if (faccessat(home->dir, HOME_HOST_KEY, F_OK, 0) < 0 && make_key(home, err) < 0)
        return -1;

    g_autoptr(GBytes) key = file_read(home->dir, HOME_HOST_KEY, sizeof(store->key), err);
    if (!key)
        return -1;
    if (g_bytes_get_size(key) != sizeof(store->key))
        return error_set(err, ERROR_DAMAGED,
                         HOME_HOST_KEY
                         " is damaged; restore it, or remove it and lose every snapshot");
    memcpy(store->key, g_bytes_get_data(key, NULL), sizeof(store->key));
    memcpy(store->host_key, store->key, sizeof(store->key));
    return 0;
}

struct store *store_open(const struct home *home, const struct config *config, struct error *err)
{
    AUTO(store_closep) struct store *store = g_new0(struct store, 1);

    store->home = home;
    store->config = config;
    store->reservations = reservations_new(config, home->sandboxes);
    store->used_bytes = -1;
    store->checked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    store->pins = pin_table_new(&store->has_garbage);
    store->checked_objects = checked_objects_new(CHECKED_OBJECTS_MAX_AGE_MS);
    store->layer_sources = layer_sources_new();
    g_mutex_init(&store->lock);
    g_mutex_init(&store->counting);
    store->index = pack_index_open(home->dir, err);
    return !store->index || load_key(store, err) < 0 ? NULL : TAKE(store);
}

void store_close(struct store *store)
{
    reservations_free(store->reservations);
    g_hash_table_unref(store->checked);
    g_clear_pointer(&store->index, pack_index_close);
    pin_table_free(store->pins);
    checked_objects_free(store->checked_objects);
    layer_sources_free(store->layer_sources);
    g_mutex_clear(&store->lock);
    g_mutex_clear(&store->counting);
    g_free(store);
}

struct store *store_scope_enter(struct store *store)
{
    if (scope.depth++ == 0)
        scope.pins = pin_set_new(store->pins);
    if (store->remote)
        store->remote->enter(store->remote);
    return store;
}

void store_scope_leave(struct store *store)
{
    if (--scope.depth == 0)
        g_clear_pointer(&scope.pins, pin_set_release);
    if (store->remote)
        store->remote->leave(store->remote);
}

struct pin_set *store_scope_pins(void)
{
    return scope.pins;
}

void store_pin(const char *digest)
{
    if (scope.pins && digest_is_valid(digest))
        pin_set_add(scope.pins, digest);
}

void store_note_vm_ended(struct store *store)
{
    if (store->has_linked_layers)
        store->has_garbage = true;
}

const char *store_folder_name(enum stored_kind kind)
{
    static const char *const names[STORED_KIND_COUNT] = {
        [STORED_MANIFEST] = "manifests", [STORED_KERNEL] = "kernels", [STORED_IMAGE] = "images",
        [STORED_LAYER] = "layers",       [STORED_OBJECT] = "objects",
    };

    return names[kind];
}

int store_need(struct store *store, enum stored_kind kind, const char *digest, struct error *err)
{
    store_pin(digest);
    if (!store->remote || !digest_is_valid(digest))
        return 0;

    g_autofree char *path = g_strjoin("/", store_folder_name(kind), digest, NULL);
    store->remote->use(store->remote, kind, digest);
    if (faccessat(store->home->dir, path, F_OK, 0) == 0)
        return 0;
    return store->remote->fetch(store->remote, kind, digest, err);
}

bool store_repair(struct store *store, enum stored_kind kind, const char *digest, struct error *err)
{
    return store->remote && err->kind == ERROR_DAMAGED && digest_is_valid(digest) &&
           store->remote->fetch(store->remote, kind, digest, err) == 0;
}

int store_publish(struct store *store, const char *manifest, struct error *err)
{
    return store->remote ? store->remote->publish(store->remote, manifest, err) : 0;
}

uint64_t store_measure(int dir, GHashTable *seen)
{
    struct error ignored; /* a file that vanishes meanwhile takes no space */
    g_autoptr(GPtrArray) names = dir_list(dir, &ignored);
    uint64_t bytes = 0;

    for (guint i = 0; names && i < names->len; i++) {
        struct stat status;

        if (fstatat(dir, names->pdata[i], &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (S_ISDIR(status.st_mode)) {
            AUTO(closep) int inner = dir_open(dir, names->pdata[i], &ignored);
            bytes += store_measure(inner, seen);
        } else if (!seen || status.st_nlink == 1 ||
                   g_hash_table_add(seen, GSIZE_TO_POINTER(status.st_ino))) {
            bytes += (uint64_t)status.st_blocks * 512;
        }
    }
    return bytes;
}

/* The figure is only logged, since it would tell one tenant what others have stored. */
static int refuse(const char *what, uint64_t now, const char *setting, int64_t limit,
                  struct error *err)
{
    g_autofree char *now_text = text_size(now);
    g_autofree char *limit_text = text_size((uint64_t)limit);

    log_info("the store is full: %s %s", what, now_text);
    return error_set(err, ERROR_LIMIT,
                     "storing more would pass %s = %s under [store] in config.ini; "
                     "remove snapshots or change that (see: ramet df)",
                     setting, limit_text);
}

/* Returns whether `check` passes, at once or after collections. */
static bool passes(struct store *store, uint64_t bytes, uint64_t *measured,
                   bool (*check)(struct store *store, uint64_t bytes, uint64_t *measured))
{
    int certain = 2; /* the second drops boot snapshots, and the copies of the cluster's data */

    for (int collections = 0;; collections++) {
        /* Read before the check, since another thread's collection may end just after it. */
        bool may_free = collections < certain || store->has_garbage || store->is_collecting;

        if (check(store, bytes, measured))
            return true;
        if (!store->make_room || collections == MAX_COLLECTIONS || !may_free)
            return false;
        store->make_room(store->make_room_data, collections > 0);
    }
}

/* If the disk cannot be measured, the write that follows reports the cause. */
static bool fits_disk(struct store *store, uint64_t bytes, uint64_t *free_bytes)
{
    struct statvfs disk;

    if (fstatvfs(store->home->packs, &disk) < 0)
        return true;
    *free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    return *free_bytes >= (uint64_t)store->config->store_min_free_bytes + bytes;
}

int store_check_free(struct store *store, uint64_t bytes, struct error *err)
{
    int64_t floor_bytes = store->config->store_min_free_bytes;
    uint64_t free_bytes = 0;

    if (passes(store, bytes, &free_bytes, fits_disk) || !floor_bytes)
        return 0;
    return refuse("the disk's free space is", free_bytes, "min_free", floor_bytes, err);
}

/* The count never falls by itself, so the store is measured whenever the count is at the limit. */
static bool take_share(struct store *store, uint64_t bytes, uint64_t *used_bytes)
{
    const struct home *home = store->home;
    int64_t most = store->config->store_max_bytes - (int64_t)bytes;

    LOCKED(&store->counting);
    if (store->used_bytes < 0 || store->used_bytes > most)
        store->used_bytes =
            (int64_t)(store_measure(home->packs, NULL) + store_measure(home->layers, NULL));
    *used_bytes = (uint64_t)store->used_bytes;
    if (store->used_bytes > most)
        return false;
    store->used_bytes += (int64_t)bytes;
    return true;
}

int store_reserve(struct store *store, uint64_t bytes, struct error *err)
{
    int64_t limit = store->config->store_max_bytes;
    uint64_t used_bytes = 0;

    if (store_check_free(store, bytes, err) < 0)
        return -1;
    if (!limit || passes(store, bytes, &used_bytes, take_share))
        return 0;
    return refuse("snapshots take", used_bytes, "max_size", limit, err);
}

int store_write_manifest(struct store *store, const char *id, GBytes *file, bool durable,
                         struct error *err)
{
    int dir = store->home->manifests;
    g_autofree char *temporary = text_random_hex(8);
    size_t size = g_bytes_get_size(file);

    /* An unsynced copy must not take the place of one that a snapshot relies on. */
    store_pin(id);
    durable = durable || faccessat(dir, id, F_OK, 0) == 0;

    int result = store_check_free(store, size, err) < 0
                     ? -1
                     : file_write(dir, temporary, g_bytes_get_data(file, NULL), size, durable, err);
    if (result == 0 && (renameat(dir, temporary, dir, id) < 0 || (durable && fsync(dir) < 0)))
        result = error_sys(err, errno, "store the manifest");
    if (result < 0)
        unlinkat(dir, temporary, 0);
    store->has_garbage = true; /* a collection counts the manifest's objects */
    return result;
}

GHashTable *digest_set_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

struct digest digest_from_text(const char *text)
{
    struct digest digest = { 0 };

    g_strlcpy(digest.hex, text ? text : "", sizeof(digest.hex));
    return digest;
}

const char *digest_text_or_null(const struct digest *digest)
{
    return digest->hex[0] ? digest->hex : NULL;
}
