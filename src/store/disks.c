#include "store/disks.h"

#include "base/file.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>

#define LINK_PREFIX "../../layers/"
#define SHARED_LINKS "../../links/"

enum { COPY_BLOCK_BYTES = 64 * 1024 };

static char *identity_of(int fd)
{
    struct stat status = { 0 };

    fstat(fd, &status);
    return g_strdup_printf("%lu %lu %ld %ld.%ld %ld.%ld", status.st_dev, status.st_ino,
                           status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                           status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

static bool is_checked(struct store *store, const char *path, const char *identity)
{
    LOCKED(&store->lock);
    return g_strcmp0(g_hash_table_lookup(store->checked, path), identity) == 0;
}

/* With a NULL `identity`, forgets that the file was checked. */
static void set_checked(struct store *store, const char *path, const char *identity)
{
    LOCKED(&store->lock);
    g_hash_table_insert(store->checked, g_strdup(path), g_strdup(identity));
}

static int open_cached(struct store *store, enum disk_kind kind, const char *digest, bool rehash,
                       struct error *err)
{
    g_autofree char *path = g_strconcat(kind == DISK_IMAGE ? "images/" : "layers/", digest, NULL);
    AUTO(closep) int fd = file_open(store->home->dir, path, err);
    struct digest found;

    if (fd < 0)
        return err->errnum == ENOENT ? error_set(err, ERROR_DAMAGED, "%s is missing", path) : -1;

    /* Otherwise the jail would protect the file later, and so change its ctime. */
    if (file_protect(fd, err) < 0)
        return error_wrap(err, "%s", path);

    /* Taken before hashing, so that a change during the hash is noticed at the next open. */
    g_autofree char *identity = identity_of(fd);
    if (!rehash && is_checked(store, path, identity))
        return take_fd(&fd);
    if ((kind == DISK_IMAGE ? digest_file : digest_sparse_file)(fd, &found, err) < 0)
        return error_wrap(err, "%s", path);

    bool whole = strcmp(found.hex, digest) == 0;
    set_checked(store, path, whole ? identity : NULL);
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

int64_t disks_finish_image(int dir, const char *file, struct digest *digest, struct error *err)
{
    AUTO(closep) int fd = file_open(dir, file, err);
    struct stat status;

    if (fd < 0 || digest_file(fd, digest, err) < 0)
        return -1;
    if (fchmod(fd, 0600) < 0 || fstat(fd, &status) < 0 || fsync(fd) < 0)
        return error_sys(err, errno, "write the image");
    return status.st_size;
}

static int copy_sparse(struct store *store, int source, int copy, uint64_t *added,
                       struct error *err)
{
    g_autofree char *block = g_malloc(COPY_BLOCK_BYTES);
    struct stat status;
    off_t at = 0;
    off_t end = 0;
    int found;

    if (fstat(source, &status) < 0 || ftruncate(copy, status.st_size) < 0)
        return error_sys(err, errno, "copy a disk layer");
    while ((found = file_next_extent(source, &at, &end, err)) > 0) {
        for (ssize_t count; at < end; at += count) {
            count = io_pread_all(source, block, (size_t)MIN(end - at, COPY_BLOCK_BYTES), at);
            if (count <= 0)
                return error_sys(err, count < 0 ? errno : EIO, "read a disk layer");
            if (digest_all_zero(block, (size_t)count))
                continue;
            if (store_reserve(store, (uint64_t)count, err) < 0)
                return -1;
            if (io_pwrite_all(copy, block, (size_t)count, at) < 0)
                return error_sys(err, errno, "copy a disk layer");
            *added += (uint64_t)count;
        }
    }
    return found;
}

int disks_put_layer(struct store *store, int source, struct digest *digest, uint64_t *added,
                    struct error *err)
{
    int dir = store->home->layers;

    if (digest_sparse_file(source, digest, err) < 0)
        return -1;
    store_pin(digest->hex);
    AUTO(closep) int existing = open_cached(store, DISK_LAYER, digest->hex, false, err);
    if (existing >= 0)
        return 0;

    /* A VMM has had the source open for writing, and only a copy is beyond that VMM's reach. */
    g_autofree char *temporary = text_random_hex(8);
    AUTO(closep) int copy = file_create(dir, temporary, err);
    int result = copy < 0 || copy_sparse(store, source, copy, added, err) < 0
                     ? -1
                     : digest_sparse_file(copy, digest, err);
    store_pin(digest->hex);
    if (result == 0 && (fsync(copy) < 0 || renameat(dir, temporary, dir, digest->hex) < 0))
        result = error_sys(err, errno, "store a disk layer");
    if (result < 0)
        unlinkat(dir, temporary, 0);
    return result;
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
