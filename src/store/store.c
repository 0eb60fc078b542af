#include "store/store.h"

#include "base/file.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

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
    g_rw_lock_init(&store->users);
    g_mutex_init(&store->lock);
    return load_key(store, err) < 0 ? NULL : TAKE(store);
}

void store_close(struct store *store)
{
    reservations_free(store->reservations);
    g_hash_table_unref(store->checked);
    g_rw_lock_clear(&store->users);
    g_mutex_clear(&store->lock);
    g_free(store);
}

struct store *store_lock_shared(struct store *store)
{
    g_rw_lock_reader_lock(&store->users);
    if (store->remote)
        store->remote->enter(store->remote);
    return store;
}

void store_unlock_shared(struct store *store)
{
    if (store->remote)
        store->remote->leave(store->remote);
    g_rw_lock_reader_unlock(&store->users);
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

void store_recount(struct store *store)
{
    LOCKED(&store->lock);
    store->used_bytes = -1;
}

static int refuse(const char *what, uint64_t now, const char *setting, int64_t limit,
                  struct error *err)
{
    g_autofree char *now_text = text_size(now);
    g_autofree char *limit_text = text_size((uint64_t)limit);

    return error_set(err, ERROR_LIMIT,
                     "%s %s, and storing more would pass %s = %s under [store] in config.ini; "
                     "remove snapshots or change that (see: ramet df)",
                     what, now_text, setting, limit_text);
}

int store_check_free(struct store *store, uint64_t bytes, struct error *err)
{
    const struct config *config = store->config;
    struct statvfs disk;

    if (fstatvfs(store->home->objects, &disk) < 0)
        return error_sys(err, errno, "measure the free space");

    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (config->store_min_free_bytes && free_bytes < (uint64_t)config->store_min_free_bytes + bytes)
        return refuse("the disk's free space is", free_bytes, "min_free",
                      config->store_min_free_bytes, err);
    return 0;
}

int store_reserve(struct store *store, uint64_t bytes, struct error *err)
{
    const struct config *config = store->config;
    const struct home *home = store->home;

    if (store_check_free(store, bytes, err) < 0)
        return -1;
    if (!config->store_max_bytes)
        return 0;

    LOCKED(&store->lock);
    if (store->used_bytes < 0)
        store->used_bytes =
            (int64_t)(store_measure(home->objects, NULL) + store_measure(home->layers, NULL));
    if (store->used_bytes + (int64_t)bytes > config->store_max_bytes)
        return refuse("snapshots take", (uint64_t)store->used_bytes, "max_size",
                      config->store_max_bytes, err);
    store->used_bytes += (int64_t)bytes;
    return 0;
}

int store_sync(struct store *store, struct error *err)
{
    /* One call for thousands of chunks, where an fsync for each would take seconds. */
    return syncfs(store->home->objects) < 0 ? error_sys(err, errno, "sync the store") : 0;
}

static bool already_contains(int dir, const char *name, const void *data, size_t size)
{
    AUTO(closep) int fd = openat(dir, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    g_autofree char *found = fd < 0 ? NULL : g_malloc(size + 1);

    return found && io_read_all(fd, found, size + 1) == (ssize_t)size &&
           memcmp(found, data, size) == 0;
}

int store_write(struct store *store, int dir, const char *name, const void *data, size_t size,
                uint64_t *added, struct error *err)
{
    /* Compared, not assumed: a power cut can leave a torn file under a good name. */
    if (already_contains(dir, name, data, size))
        return 0;

    g_autofree char *temporary = text_random_hex(8);
    int result = store_reserve(store, size, err) < 0
                     ? -1
                     : file_write(dir, temporary, data, size, false, err);
    if (result == 0 && renameat(dir, temporary, dir, name) < 0)
        result = error_sys(err, errno, "store %s", name);
    if (result < 0)
        unlinkat(dir, temporary, 0);
    else
        __atomic_fetch_add(added, size, __ATOMIC_RELAXED);
    return result;
}

int store_put(struct store *store, const void *data, size_t size, struct digest *digest,
              uint64_t *added, struct error *err)
{
    *digest = digest_of(data, size);
    return store_write(store, store->home->objects, digest->hex, data, size, added, err);
}

static int check(const char *digest, const void *data, size_t size, struct error *err)
{
    if (strcmp(digest_of(data, size).hex, digest) != 0)
        return error_set(err, ERROR_DAMAGED, "objects/%s does not match its digest", digest);
    return 0;
}

static int open_object(const struct store *store, const char *digest, struct error *err)
{
    int fd = openat(store->home->objects, digest, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0 && errno == ENOENT)
        return error_set(err, ERROR_DAMAGED, "objects/%s is missing", digest);
    return fd < 0 ? error_sys(err, errno, "open objects/%s", digest) : fd;
}

static int read_object(struct store *store, const char *digest, void *data, size_t size,
                       struct error *err)
{
    AUTO(closep) int fd = open_object(store, digest, err);

    if (fd < 0)
        return -1;

    ssize_t count = io_read_all(fd, data, size);
    if (count < 0)
        return error_sys(err, errno, "read objects/%s", digest);
    if ((size_t)count < size)
        return error_set(err, ERROR_DAMAGED, "objects/%s is truncated", digest);
    return check(digest, data, size, err);
}

int store_read(struct store *store, const char *digest, void *data, size_t size, struct error *err)
{
    if (read_object(store, digest, data, size, err) == 0)
        return 0;
    return store_repair(store, STORED_OBJECT, digest, err)
               ? read_object(store, digest, data, size, err)
               : -1;
}

GBytes *store_get_cached(struct store *store, const char *digest, struct error *err)
{
    AUTO(closep) int fd = open_object(store, digest, err);
    g_autoptr(GBytes) bytes = fd < 0 ? NULL : file_read_fd(fd, digest, STORE_OBJECT_MAX_BYTES, err);

    if (!bytes || check(digest, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), err) < 0)
        return NULL;
    return TAKE(bytes);
}

GBytes *store_get(struct store *store, const char *digest, struct error *err)
{
    GBytes *bytes = store_get_cached(store, digest, err);

    return !bytes && store_repair(store, STORED_OBJECT, digest, err)
               ? store_get_cached(store, digest, err)
               : bytes;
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
