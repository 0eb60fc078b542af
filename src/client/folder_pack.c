#include "client/folder_pack.h"

#include "base/digest.h"
#include "base/file.h"
#include "base/io.h"
#include "base/wait.h"
#include "proto/folder.h"
#include "proto/tar_writer.h"

#include <fcntl.h>
#include <sys/stat.h>

enum {
    BLOCK_BYTES = 128 * 1024,
    /* A file that has changed this lately can change again without getting a new ctime. */
    SETTLED_MS = 2000,
};

struct walk {
    const struct folder_pack *pack;
    struct archive *archive;
    GString *path;
    GHashTable *folders; /* The paths of those that exist now. */
    char block[BLOCK_BYTES];
};

static int failed(const struct walk *walk, struct error *err)
{
    error_sys(err, errno, "read %s/%s", walk->pack->label, walk->path->str);
    return error_as(err, ERROR_INVALID);
}

static int cut_off(struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "the daemon has stopped reading");
}

static uint64_t stamp_of(const struct stat *status)
{
    const int64_t facts[] = { (int64_t)status->st_ino, status->st_mode,
                              status->st_size,         status->st_mtim.tv_sec,
                              status->st_mtim.tv_nsec, status->st_ctim.tv_sec,
                              status->st_ctim.tv_nsec };
    struct digest digest = digest_of(facts, sizeof(facts));

    digest.hex[2 * sizeof(uint64_t)] = '\0';
    if (clock_wall_ms() - status->st_ctim.tv_sec * 1000 - status->st_ctim.tv_nsec / 1000000 <
        SETTLED_MS)
        return 0;
    return g_ascii_strtoull(digest.hex, NULL, 16);
}

static int put_header(struct walk *walk, const struct stat *status, const char *link,
                      struct error *err)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    uint64_t stamp = stamp_of(status);

    archive_entry_copy_pathname(entry, walk->path->len ? walk->path->str : ".");
    archive_entry_set_mode(entry, status->st_mode);
    archive_entry_set_uid(entry, walk->pack->owner);
    archive_entry_set_gid(entry, walk->pack->owner);
    archive_entry_set_mtime(entry, status->st_mtime, 0);
    archive_entry_set_size(entry, S_ISREG(status->st_mode) ? status->st_size : 0);
    archive_entry_copy_symlink(entry, link);
    archive_entry_xattr_add_entry(entry, FOLDER_STAMP_ATTRIBUTE, &stamp, sizeof(stamp));
    return archive_write_header(walk->archive, entry) < ARCHIVE_WARN ? cut_off(err) : 0;
}

/* What has vanished since it was listed is sent as removed. */
static int put_unreadable(struct walk *walk, struct error *err)
{
    return errno == ENOENT ? put_header(walk, &(struct stat){ .st_mode = S_IFCHR }, NULL, err)
                           : failed(walk, err);
}

/* O_NONBLOCK, in case a pipe has just taken the file's place. */
static int put_file(struct walk *walk, int dir, const char *name, struct error *err)
{
    AUTO(closep) int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return put_unreadable(walk, err);
    if (put_header(walk, &status, NULL, err) < 0)
        return -1;
    for (ssize_t left = S_ISREG(status.st_mode) ? status.st_size : 0, count; left > 0;
         left -= count) {
        count = read(fd, walk->block, (size_t)MIN(left, BLOCK_BYTES));
        if (count < 0)
            return failed(walk, err);
        if (count == 0)
            return error_set(err, ERROR_CONFLICT, "%s/%s shrank as it was read", walk->pack->label,
                             walk->path->str);
        if (archive_write_data(walk->archive, walk->block, (size_t)count) != count)
            return cut_off(err);
    }
    return 0;
}

static int put_link(struct walk *walk, int dir, const char *name, const struct stat *status,
                    struct error *err)
{
    ssize_t size = readlinkat(dir, name, walk->block, PATH_MAX);

    if (size < 0)
        return put_unreadable(walk, err);
    walk->block[size] = '\0';
    return put_header(walk, status, walk->block, err);
}

/* Takes the present entry out of the known ones, and returns whether the daemon has it as it is. */
static bool take_known(const struct walk *walk, const struct stat *status)
{
    uint64_t stamp = GPOINTER_TO_SIZE(g_hash_table_lookup(walk->pack->known, walk->path->str));

    g_hash_table_remove(walk->pack->known, walk->path->str);
    return stamp != 0 && stamp == stamp_of(status);
}

static int put_entry(struct walk *walk, int dir, const char *name, struct error *err);

static int put_children(struct walk *walk, int parent, const char *name, struct error *err)
{
    AUTO(closep) int dir = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    g_autoptr(GPtrArray) names = dir < 0 ? NULL : dir_list(dir, err);
    size_t length = walk->path->len;

    if (!names)
        return dir < 0 ? put_unreadable(walk, err) : -1;
    g_hash_table_add(walk->folders, g_strdup(walk->path->str));
    for (guint i = 0; i < names->len; i++) {
        g_string_append_printf(walk->path, "%s%s", length ? "/" : "",
                               (const char *)names->pdata[i]);
        if (put_entry(walk, dir, names->pdata[i], err) < 0)
            return -1;
        g_string_truncate(walk->path, length);
    }
    return 0;
}

static int put_entry(struct walk *walk, int dir, const char *name, struct error *err)
{
    struct stat status;

    errno = ENAMETOOLONG;
    if (walk->path->len >= PATH_MAX - 1 || fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : failed(walk, err);
    if (S_ISREG(status.st_mode))
        return take_known(walk, &status) ? 0 : put_file(walk, dir, name, err);
    if (S_ISLNK(status.st_mode))
        return take_known(walk, &status) ? 0 : put_link(walk, dir, name, &status, err);
    if (!S_ISDIR(status.st_mode))
        return 0;
    if (!take_known(walk, &status) && put_header(walk, &status, NULL, err) < 0)
        return -1;
    return put_children(walk, dir, name, err);
}

/* What lay in a folder that is gone goes with that folder. */
static int put_removals(struct walk *walk, struct error *err)
{
    GHashTableIter each;
    void *path;

    for (g_hash_table_iter_init(&each, walk->pack->known);
         g_hash_table_iter_next(&each, &path, NULL);) {
        const char *slash = strrchr(path, '/');
        g_autofree char *parent = g_strndup(path, slash ? (size_t)(slash - (char *)path) : 0);

        g_string_assign(walk->path, path);
        if (g_hash_table_contains(walk->folders, parent) &&
            put_header(walk, &(struct stat){ .st_mode = S_IFCHR }, NULL, err) < 0)
            return -1;
    }
    return 0;
}

/* `out` points to a descriptor, or to -1 once the rest of the archive is to be dropped. */
static la_ssize_t write_block(struct archive *archive G_GNUC_UNUSED, void *out, const void *data,
                              size_t size)
{
    return *(int *)out >= 0 && io_write_all(*(int *)out, data, size) < 0 ? -1 : (la_ssize_t)size;
}

int folder_pack(const struct folder_pack *pack, int out, struct error *err)
{
    AUTO(archive_write_freep) struct archive *archive = tar_writer_new(TAR_PAX, BLOCK_BYTES);
    g_autoptr(GString) path = g_string_new(NULL);
    g_autoptr(GHashTable) folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree struct walk *walk = g_new(struct walk, 1);

    walk->pack = pack;
    walk->archive = archive;
    walk->path = path;
    walk->folders = folders;
    archive_write_open(archive, &out, NULL, write_block, NULL);
    if (put_entry(walk, pack->folder, ".", err) == 0 && put_removals(walk, err) == 0)
        return archive_write_close(archive) == ARCHIVE_OK ? 0 : cut_off(err);

    /* Only whole blocks have been written, and a tar archive may end after any entry. */
    io_write_all(take_fd(&out), "!", 1);
    return -1;
}
