#include "store/disks.h"

#include "base/file.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/parallel.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>

#define LINK_PREFIX "../../layers/"
#define SHARED_LINKS "../../links/"

enum { HOLE_BYTES = 4096 };

static bool is_checked(struct store *store, const char *path, const struct file_identity *identity)
{
    LOCKED(&store->lock);
    const struct file_identity *checked = g_hash_table_lookup(store->checked, path);

    return checked && file_identity_matches(checked, identity);
}

/* With a NULL `identity`, forgets that the file was checked. */
static void set_checked(struct store *store, const char *path, const struct file_identity *identity)
{
    LOCKED(&store->lock);
    g_hash_table_insert(store->checked, g_strdup(path), g_memdup2(identity, sizeof(*identity)));
}

static char *path_of(enum disk_kind kind, const char *digest)
{
    return g_strconcat(kind == DISK_IMAGE ? "images/" : "layers/", digest, NULL);
}

static int open_cached(struct store *store, enum disk_kind kind, const char *digest, bool rehash,
                       struct error *err)
{
    g_autofree char *path = path_of(kind, digest);
    AUTO(closep) int fd = file_open(store->home->dir, path, err);
    struct digest found;

    if (fd < 0)
        return err->errnum == ENOENT ? error_set(err, ERROR_DAMAGED, "%s is missing", path) : -1;

    /* Otherwise the jail would protect the file later, and so change its ctime. */
    if (file_protect(fd, err) < 0)
        return error_wrap(err, "%s", path);

    /* Taken before hashing, so that a change during the hash is noticed at the next open. */
    const struct file_identity identity = file_identity_at(fd, "");
    if (!rehash && is_checked(store, path, &identity))
        return take_fd(&fd);
    if ((kind == DISK_IMAGE ? digest_file : digest_sparse_file)(fd, &found, err) < 0)
        return error_wrap(err, "%s", path);

    bool whole = strcmp(found.hex, digest) == 0;
    set_checked(store, path, whole ? &identity : NULL);
    return whole ? take_fd(&fd)
                 : error_set(err, ERROR_DAMAGED, "%s does not match its digest", path);
}

int disks_open(struct store *store, enum disk_kind kind, const char *digest, bool rehash,
               struct error *err)
{
    enum stored_kind stored = kind == DISK_IMAGE ? STORED_IMAGE : STORED_LAYER;

    store_pin(digest);

    int fd = open_cached(store, kind, digest, rehash, err);
    if (store->remote)
        store->remote->use(store->remote, stored, digest);
    return fd < 0 && store_repair(store, stored, digest, err)
               ? open_cached(store, kind, digest, true, err)
               : fd;
}

struct checks {
    struct store *store;
    GPtrArray *disks;
};

static void check_one(int index, void *data)
{
    const struct checks *checks = data;
    const struct disk *disk = checks->disks->pdata[index];
    struct error ignored;
    int fd = open_cached(checks->store, disk->kind, disk->digest, false, &ignored);

    closep(&fd);
}

void disks_check_ahead(struct store *store, const struct disk *disks, size_t count)
{
    g_autoptr(GPtrArray) unchecked = g_ptr_array_new();

    for (const struct disk *disk = disks; disk < disks + count; disk++) {
        g_autofree char *path = path_of(disk->kind, disk->digest);
        const struct file_identity identity = file_identity_at(store->home->dir, path);

        if (!is_checked(store, path, &identity))
            g_ptr_array_add(unchecked, (void *)disk);
    }
    parallel_for((int)unchecked->len, (int)g_get_num_processors(), check_one,
                 &(struct checks){ store, unchecked });
}

int disks_finish_image(int dir, const char *file, struct digest *digest, struct error *err)
{
    AUTO(closep) int fd = file_open(dir, file, err);

    if (fd < 0 || digest_file(fd, digest, err) < 0 || file_protect(fd, err) < 0)
        return -1;
    if (fsync(fd) < 0 || renameat(dir, file, dir, digest->hex) < 0)
        return error_sys(err, errno, "write the image");
    return 0;
}

/* A file that is there stays, so that new VMs share its pages with those that have it open. */
static int keep_image(struct store *store, int dir, const char *digest, struct error *err)
{
    g_autofree char *path = path_of(DISK_IMAGE, digest);

    store_pin(digest);
    AUTO(closep) int present = open_cached(store, DISK_IMAGE, digest, false, err);
    if (present >= 0)
        return 0;

    AUTO(closep) int fd = file_open(dir, digest, err);
    if (fd < 0)
        return -1;
    if (renameat(dir, digest, store->home->images, digest) < 0)
        return error_sys(err, errno, "store the image");

    const struct file_identity identity = file_identity_at(fd, "");
    set_checked(store, path, &identity);
    return 0;
}

int disks_keep_images(struct store *store, int dir, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(dir, err);

    if (!names)
        return -1;
    for (guint i = 0; i < names->len; i++)
        if (digest_is_valid(names->pdata[i]) && keep_image(store, dir, names->pdata[i], err) < 0)
            return -1;
    return fsync(store->home->images) < 0 ? error_sys(err, errno, "store the image") : 0;
}

static bool has_layer(struct store *store, const struct digest *digest)
{
    struct error ignored;

    store_pin(digest->hex);
    AUTO(closep) int fd = open_cached(store, DISK_LAYER, digest->hex, false, &ignored);
    return fd >= 0;
}

struct copy {
    struct store *store;
    int fd;
    uint64_t bytes;
};

static int copy_block(void *context, off_t offset, const uint8_t *block, size_t size,
                      struct error *err)
{
    struct copy *copy = context;

    for (size_t start = 0, end = 0; start < size; start = end + HOLE_BYTES) {
        for (end = start; end < size && !digest_all_zero(block + end, MIN(HOLE_BYTES, size - end));)
            end = MIN(end + HOLE_BYTES, size);
        if (end == start)
            continue;
        if (store_reserve(copy->store, end - start, err) < 0)
            return -1;
        if (io_pwrite_all(copy->fd, block + start, end - start, offset + (off_t)start) < 0)
            return error_sys(err, errno, "copy a disk layer");
        copy->bytes += end - start;
    }
    return 0;
}

/* Each block is read once, so the digest is that of the copy even if the source is changing. */
static int fill_copy(struct copy *copy, int source, struct digest *digest, struct error *err)
{
    struct stat status;

    if (fstat(source, &status) < 0 || ftruncate(copy->fd, status.st_size) < 0)
        return error_sys(err, errno, "copy a disk layer");
    return digest_sparse_blocks(source, status.st_size, copy_block, copy, digest, err);
}

static int keep_copy(const struct copy *copy, const char *temporary, const struct digest *digest,
                     struct error *err)
{
    g_autofree char *path = path_of(DISK_LAYER, digest->hex);
    int dir = copy->store->home->layers;

    if (file_protect(copy->fd, err) < 0)
        return -1;
    if (fsync(copy->fd) < 0 || renameat(dir, temporary, dir, digest->hex) < 0)
        return error_sys(err, errno, "store a disk layer");

    const struct file_identity identity = file_identity_at(copy->fd, "");
    set_checked(copy->store, path, &identity);
    return 0;
}

/* A copy, because a halted VM may go on writing the source, and links change the source's ctime. */
static int copy_layer(struct store *store, int source, struct digest *digest, uint64_t *added,
                      struct error *err)
{
    g_autofree char *temporary = text_random_hex(8);
    AUTO(closep) int fd = file_create(store->home->layers, temporary, err);
    struct copy copy = { .store = store, .fd = fd };
    int result = fd < 0 ? -1 : fill_copy(&copy, source, digest, err);

    if (result == 0 && !has_layer(store, digest)) {
        result = keep_copy(&copy, temporary, digest, err);
        *added += copy.bytes;
    }
    unlinkat(store->home->layers, temporary, 0);
    return result;
}

static bool has_equal_layer(struct store *store, int source, struct digest *digest)
{
    struct error ignored;

    return digest_sparse_file(source, digest, &ignored) == 0 && has_layer(store, digest);
}

int disks_put_layer(struct store *store, int source, bool is_final, struct digest *digest,
                    uint64_t *added, struct error *err)
{
    const struct layer_source from = layer_sources_identify(store->layer_sources, source);
    bool stored = layer_sources_find(store->layer_sources, &from, digest)
                      ? has_layer(store, digest)
                      : from.predates_daemon && has_equal_layer(store, source, digest);

    /* A store without room for the copy may have the layer already. */
    if (!stored && copy_layer(store, source, digest, added, err) < 0 &&
        !has_equal_layer(store, source, digest))
        return -1;
    if (is_final)
        layer_sources_add(store->layer_sources, &from, digest);
    return 0;
}

int disks_import_layer(struct store *store, int source, struct digest *digest, uint64_t *added,
                       struct error *err)
{
    return has_equal_layer(store, source, digest) ? 0
                                                  : copy_layer(store, source, digest, added, err);
}

int disks_link(int dir, const char *name, const char *digest, struct error *err)
{
    g_autofree char *target = g_strconcat(LINK_PREFIX, digest, NULL);
    g_autofree char *shared = g_strconcat(SHARED_LINKS, digest, NULL);

    if ((symlinkat(target, dir, shared) < 0 && errno != EEXIST) ||
        linkat(dir, shared, dir, name, 0) < 0)
        return error_sys(err, errno, "link %s", name);
    return 0;
}

bool disks_linked(int dir, const char *name, struct digest *digest)
{
    char target[sizeof(LINK_PREFIX) + sizeof(digest->hex)] = "";

    if (readlinkat(dir, name, target, sizeof(target) - 1) < 0 ||
        !g_str_has_prefix(target, LINK_PREFIX) || !digest_is_valid(target + strlen(LINK_PREFIX)))
        return false;
    g_strlcpy(digest->hex, target + strlen(LINK_PREFIX), sizeof(digest->hex));
    return true;
}

bool disks_has_links(const struct home *home, const char *digest)
{
    struct stat status;

    if (fstatat(home->links, digest, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno != ENOENT;
    return status.st_nlink > 1;
}

static int recount_link(const struct home *home, int dir, const char *name, struct error *err)
{
    struct digest digest;
    struct stat own;
    struct stat shared;

    if (!disks_linked(dir, name, &digest) ||
        (fstatat(dir, name, &own, AT_SYMLINK_NOFOLLOW) == 0 &&
         fstatat(home->links, digest.hex, &shared, AT_SYMLINK_NOFOLLOW) == 0 &&
         own.st_ino == shared.st_ino))
        return 0;

    /* In the scratch folder, which the next daemon empties if this one is killed. */
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    if (scratch_create(&folder, home->scratch, err) < 0 ||
        disks_link(folder.fd, name, digest.hex, err) < 0)
        return -1;
    return renameat(folder.fd, name, dir, name) < 0 ? error_sys(err, errno, "link %s", name) : 0;
}

int disks_recount_links(const struct home *home, struct error *err)
{
    g_autoptr(GPtrArray) folders = dir_list(home->sandboxes, err);

    for (guint i = 0; folders && i < folders->len; i++) {
        AUTO(closep) int dir = dir_open(home->sandboxes, folders->pdata[i], err);
        g_autoptr(GPtrArray) names = dir < 0 ? NULL : dir_list(dir, err);

        if (!names && err->errnum != ENOTDIR)
            return -1;
        for (guint j = 0; names && j < names->len; j++)
            if (recount_link(home, dir, names->pdata[j], err) < 0)
                return -1;
    }
    return folders ? 0 : -1;
}
