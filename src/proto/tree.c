#include "proto/tree.h"

#include "base/io.h"
#include "base/scope.h"
#include "proto/frame.h"
#include "proto/tar_writer.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

enum {
    BLOCK_BYTES = 128 * 1024,
    FOLDER_LIST_MAX_BYTES = 64 * 1024 * 1024,
    DIR_FLAGS = O_PATH | O_DIRECTORY | O_CLOEXEC,
};

/* A folder whose header waits for the first entry that is kept in it. */
struct deferred {
    struct deferred *parent;
    const struct stat *status;
    size_t name_length;
    bool written;
};

struct packer {
    const struct tree_filter *filter;
    size_t root_length;
    struct deferred *deferred; /* the innermost */
    struct archive *archive;
    struct archive_entry_linkresolver *links;
    char name[PATH_MAX]; /* the current entry's name in the stream */
    char block[BLOCK_BYTES];
};

static int write_failed(struct packer *packer, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "send %s: %s", packer->name,
                     archive_error_string(packer->archive));
}

/* Returns the size of the data that must follow, which is 0 for a repeated hard link. */
static off_t write_header(struct packer *packer, const struct stat *status, const char *link,
                          struct error *err)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    struct archive_entry *spare;

    archive_entry_copy_stat(entry, status);
    archive_entry_copy_pathname(entry, packer->name);
    archive_entry_copy_symlink(entry, link);
    archive_entry_set_uid(entry, 0);
    archive_entry_set_gid(entry, 0);
    if (S_ISREG(status->st_mode))
        archive_entry_linkify(packer->links, &entry, &spare);
    else
        archive_entry_set_size(entry, 0);
    if (archive_write_header(packer->archive, entry) < ARCHIVE_WARN)
        return write_failed(packer, err);
    return archive_entry_size(entry);
}

static int pack_file(struct packer *packer, int fd, const struct stat *status, struct error *err)
{
    off_t left = write_header(packer, status, NULL, err);

    while (left > 0) {
        ssize_t count = read(fd, packer->block, left < BLOCK_BYTES ? (size_t)left : BLOCK_BYTES);
        if (count < 0)
            return error_sys(err, errno, "read %s", packer->name);
        if (count == 0)
            return error_set(err, ERROR_CONFLICT, "%s shrank while it was being copied",
                             packer->name);
        if (archive_write_data(packer->archive, packer->block, (size_t)count) != count)
            return write_failed(packer, err);
        left -= count;
    }
    return (int)left;
}

static int pack_entry(struct packer *packer, int dir, const char *path, bool follow,
                      struct error *err);

static int pack_children(struct packer *packer, int *fd, struct error *err)
{
    AUTO(closedirp) DIR *stream = fdopendir(*fd);
    size_t length = strlen(packer->name);

    if (!stream)
        return error_sys(err, errno, "list %s", packer->name);
    take_fd(fd);
    for (const struct dirent *child; (errno = 0, child = readdir(stream));) {
        if (strcmp(child->d_name, ".") == 0 || strcmp(child->d_name, "..") == 0)
            continue;
        size_t room = sizeof(packer->name) - length;
        if ((size_t)snprintf(packer->name + length, room, "/%s", child->d_name) >= room)
            return error_sys(err, ENAMETOOLONG, "copy %s", packer->name);
        if (pack_entry(packer, dirfd(stream), child->d_name, false, err) < 0)
            return -1;
        packer->name[length] = '\0';
    }
    return errno ? error_sys(err, errno, "list %s", packer->name) : 0;
}

static int write_deferred(struct packer *packer, struct deferred *folder, struct error *err)
{
    if (!folder || folder->written)
        return 0;
    if (write_deferred(packer, folder->parent, err) < 0)
        return -1;
    folder->written = true;
    packer->name[folder->name_length] = '\0';

    off_t result = write_header(packer, folder->status, NULL, err);
    packer->name[folder->name_length] = '/';
    return (int)result;
}

static int search_folder(struct packer *packer, int dir, const char *path,
                         const struct stat *status, struct error *err)
{
    AUTO(closep) int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW);
    struct deferred folder = { packer->deferred, status, strlen(packer->name), false };

    if (fd < 0)
        return errno == EACCES ? 0 : error_sys(err, errno, "open %s", packer->name);
    packer->deferred = &folder;

    int result = pack_children(packer, &fd, err);
    packer->deferred = folder.parent;
    return result;
}

static int pack_entry(struct packer *packer, int dir, const char *path, bool follow,
                      struct error *err)
{
    const char *inner = packer->name + packer->root_length;
    enum tree_choice choice = packer->filter && *inner
                                  ? packer->filter->choose(packer->filter->data, inner + 1)
                                  : TREE_KEEP;
    struct stat status;

    if (choice == TREE_SKIP)
        return 0;
    if (fstatat(dir, path, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : error_sys(err, errno, "read %s", packer->name);
    if (choice == TREE_SEARCH)
        return S_ISDIR(status.st_mode) ? search_folder(packer, dir, path, &status, err) : 0;
    if (write_deferred(packer, packer->deferred, err) < 0)
        return -1;

    if (S_ISLNK(status.st_mode)) {
        ssize_t size = readlinkat(dir, path, packer->block, PATH_MAX);
        if (size < 0)
            return error_sys(err, errno, "read link %s", packer->name);
        packer->block[size] = '\0';
        return (int)write_header(packer, &status, packer->block, err);
    }
    if (S_ISFIFO(status.st_mode))
        return (int)write_header(packer, &status, NULL, err);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return 0;

    AUTO(closep)
    int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | (follow ? 0 : O_NOFOLLOW));
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_sys(err, errno, "open %s", packer->name);
    if (!S_ISDIR(status.st_mode))
        return pack_file(packer, fd, &status, err);
    return write_header(packer, &status, NULL, err) < 0 ? -1 : pack_children(packer, &fd, err);
}

static void packer_free(struct packer *packer)
{
    tar_writer_abandon(packer->archive);
    archive_write_free(packer->archive);
    archive_entry_linkresolver_free(packer->links);
    free(packer);
}
DEFINE_CLEANUP(struct packer *, packer_free)

int tree_pack(const char *path, bool follow, int out, struct error *err)
{
    return tree_pack_some(path, follow, NULL, out, err);
}

int tree_pack_some(const char *path, bool follow, const struct tree_filter *filter, int out,
                   struct error *err)
{
    struct stat status;

    if (fstatat(AT_FDCWD, path, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0) {
        error_sys(err, errno, "%s", path);
        return error_as(err, err->errnum == ENOENT ? ERROR_NOT_FOUND : ERROR_INVALID);
    }
    if (S_ISSOCK(status.st_mode) || S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s is a device or a socket, which cannot be copied",
                         path);

    AUTO(packer_freep) struct packer *packer = calloc(1, sizeof(*packer));
    if (!packer)
        return error_sys(err, ENOMEM, "copy %s", path);
    packer->archive = tar_writer_new(TAR_GNU, BLOCK_BYTES);
    packer->links = archive_entry_linkresolver_new();
    archive_entry_linkresolver_set_strategy(packer->links, ARCHIVE_FORMAT_TAR_GNUTAR);

    char name[PATH_MAX];
    tree_base_name(path, name, sizeof(name));
    snprintf(packer->name, sizeof(packer->name), "%s", name[0] ? name : ".");
    packer->root_length = strlen(packer->name);
    packer->filter = filter;

    if (tar_writer_open_fd(packer->archive, out) != ARCHIVE_OK)
        return write_failed(packer, err);
    if (pack_entry(packer, AT_FDCWD, path, follow, err) < 0)
        return -1;
    return archive_write_close(packer->archive) == ARCHIVE_OK ? 0 : write_failed(packer, err);
}

void tree_base_name(const char *path, char *name, size_t size)
{
    size_t end = strlen(path);

    while (end > 0 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    snprintf(name, size, "%.*s", (int)(end - start), path + start);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        name[0] = '\0';
}

struct unpacker {
    const struct tree_target *target;
    struct archive *archive;
    int base;            /* nothing is written outside this folder */
    char root[PATH_MAX]; /* what the stream's root is called in `base`; may be "." */
    bool root_is_folder;
    /* The folders that were created. Their modes may forbid writing, and so are set last. */
    struct writer folders;
    char block[BLOCK_BYTES];
};

/* Where one entry goes: `name` in `dir`. */
struct place {
    int dir;
    char path[2 * PATH_MAX];
    const char *name;
};

static void place_close(struct place *place)
{
    closep(&place->dir);
}

static int read_failed(struct unpacker *unpacker, struct error *err)
{
    const char *why = archive_error_string(unpacker->archive);

    return error_set(err, ERROR_INVALID, "read the archive: %s", why ? why : "it ends early");
}

/* Opens the folder that holds `member`, one name at a time, so that no step can leave `base`. */
static int place_open(const struct unpacker *unpacker, const char *member, struct place *place,
                      struct error *err)
{
    const char *below_root = member ? strchrnul(member, '/') : NULL;
    char *state;

    if (!member || member[0] == '/' || strlen(member) >= PATH_MAX)
        return error_set(err, ERROR_INVALID, "the archive has an absolute or overlong name");
    snprintf(place->path, sizeof(place->path), "%s%s", unpacker->root, below_root);
    place->dir = openat(unpacker->base, ".", DIR_FLAGS);
    place->name = strtok_r(place->path, "/", &state);

    for (const char *next; place->dir >= 0 && (next = strtok_r(NULL, "/", &state));) {
        if (strcmp(next, "..") == 0 || !unpacker->root_is_folder)
            return error_set(err, ERROR_INVALID, "archive entry '%s' leaves the destination",
                             member);
        int inner = openat(place->dir, place->name,
                           DIR_FLAGS | (unpacker->target->hostile ? O_NOFOLLOW : 0));
        closep(&place->dir);
        place->dir = inner;
        place->name = next;
    }
    if (place->dir < 0 && (errno == ENOTDIR || errno == ELOOP))
        return error_set(err, ERROR_INVALID,
                         "archive entry '%s' leads through a link or a file, not a folder", member);
    return place->dir < 0 ? error_sys(err, errno, "find the folder for %s", member) : 0;
}

static mode_t allowed_mode(const struct unpacker *unpacker, struct archive_entry *entry)
{
    return archive_entry_perm(entry) & (unpacker->target->hostile ? 0777 : 07777);
}

static int set_owner(const struct tree_target *target, int dir, const char *name)
{
    if (target->uid == (uid_t)-1)
        return 0;
    return fchownat(dir, name, target->uid, target->gid, AT_SYMLINK_NOFOLLOW);
}

static int set_time(int dir, const char *name, time_t mtime)
{
    const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, { .tv_sec = mtime } };

    return utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW);
}

static int make_folder(struct unpacker *unpacker, const struct place *place,
                       struct archive_entry *entry, struct error *err)
{
    const char *member = archive_entry_pathname(entry);
    struct stat status;

    /* A folder that is already there keeps its mode and its owner. */
    if (fstatat(place->dir, place->name, &status,
                unpacker->target->hostile ? AT_SYMLINK_NOFOLLOW : 0) == 0)
        return S_ISDIR(status.st_mode)
                   ? 0
                   : error_set(err, ERROR_CONFLICT,
                               "cannot replace the file or link %s by a folder", place->name);
    if (unpacker->folders.size > FOLDER_LIST_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "the archive's folder names add up to over %d bytes",
                         FOLDER_LIST_MAX_BYTES);
    if (mkdirat(place->dir, place->name, 0700) < 0 ||
        set_owner(unpacker->target, place->dir, place->name) < 0)
        return error_sys(err, errno, "create folder %s", member);

    /* Each record ends with its size, so that the list can be read backwards. */
    size_t before = unpacker->folders.size;
    put_text(&unpacker->folders, member);
    put_u32(&unpacker->folders, allowed_mode(unpacker, entry));
    put_u64(&unpacker->folders, (uint64_t)archive_entry_mtime(entry));
    put_u32(&unpacker->folders, (uint32_t)(unpacker->folders.size - before));
    return 0;
}

/*
 * Sets the mode and time of each new folder, children before their parents. No later entry can have
 * replaced a folder, so none of these paths is a link.
 */
static int finish_folders(struct unpacker *unpacker, struct error *err)
{
    for (size_t end = unpacker->folders.size; end > 0;) {
        end -= 4;
        struct reader tail = { .data = unpacker->folders.data + end, .size = 4 };
        size_t size = get_u32(&tail);
        end -= size;

        struct reader record = { .data = unpacker->folders.data + end, .size = size };
        AUTO(place_close) struct place place = { .dir = -1 };
        const char *member = get_text(&record);
        if (place_open(unpacker, member, &place, err) < 0)
            return -1;
        if (fchmodat(place.dir, place.name, get_u32(&record), 0) < 0 ||
            set_time(place.dir, place.name, (time_t)get_u64(&record)) < 0)
            return error_sys(err, errno, "set the mode of %s", member);
    }
    return 0;
}

static int make_file(struct unpacker *unpacker, int dir, const char *name,
                     struct archive_entry *entry, struct error *err)
{
    AUTO(closep) int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const char *member = archive_entry_pathname(entry);
    ssize_t count;

    if (fd < 0)
        return error_sys(err, errno, "create %s", member);
    while ((count = archive_read_data(unpacker->archive, unpacker->block, BLOCK_BYTES)) > 0)
        if (io_write_all(fd, unpacker->block, (size_t)count) < 0)
            return error_sys(err, errno, "write %s", member);
    if (count < 0)
        return read_failed(unpacker, err);
    /* The owner is set before the mode, because a change of owner clears set-id bits. */
    if (set_owner(unpacker->target, dir, name) < 0 || fchmod(fd, allowed_mode(unpacker, entry)) < 0)
        return error_sys(err, errno, "set the mode of %s", member);
    return 0;
}

static int make_node(struct unpacker *unpacker, int dir, const char *name,
                     struct archive_entry *entry, struct error *err)
{
    const char *member = archive_entry_pathname(entry);
    const char *hard_link = archive_entry_hardlink(entry);
    const char *link = archive_entry_symlink(entry);
    int made;

    if (hard_link) {
        AUTO(place_close) struct place other = { .dir = -1 };
        if (place_open(unpacker, hard_link, &other, err) < 0)
            return -1;
        if (linkat(other.dir, other.name, dir, name, 0) < 0)
            return error_sys(err, errno, "link %s", member);
        return 0;
    }

    switch (archive_entry_filetype(entry)) {
    case AE_IFREG:
        if (make_file(unpacker, dir, name, entry, err) < 0)
            return -1;
        made = 0;
        break;
    case AE_IFLNK:
        made = symlinkat(link ? link : "", dir, name) || set_owner(unpacker->target, dir, name);
        break;
    case AE_IFIFO:
        made = mkfifoat(dir, name, allowed_mode(unpacker, entry)) ||
               set_owner(unpacker->target, dir, name);
        break;
    default:
        return error_set(err, ERROR_INVALID, "archive entry '%s' is a device", member);
    }
    if (made != 0 || set_time(dir, name, archive_entry_mtime(entry)) < 0)
        return error_sys(err, errno, "create %s", member);
    return 0;
}

static int unpack_entry(struct unpacker *unpacker, struct archive_entry *entry, struct error *err)
{
    AUTO(place_close) struct place place = { .dir = -1 };
    char temporary[32] = ".ramet-";
    uint8_t random[8];

    if (place_open(unpacker, archive_entry_pathname(entry), &place, err) < 0)
        return -1;
    if (archive_entry_filetype(entry) == AE_IFDIR)
        return make_folder(unpacker, &place, entry, err);

    /* A rename replaces a link instead of writing through it, and a failure keeps the old file. */
    io_random(random, sizeof(random));
    io_hex(random, sizeof(random), temporary + strlen(temporary));
    int result = make_node(unpacker, place.dir, temporary, entry, err);
    if (result == 0 && renameat(place.dir, temporary, place.dir, place.name) < 0)
        result = error_sys(err, errno, "replace %s", place.name);
    unlinkat(place.dir, temporary, 0);
    return result;
}

static int open_parent(const struct tree_target *target, struct error *err)
{
    char path[PATH_MAX];
    size_t end = (size_t)snprintf(path, sizeof(path), "%s", target->destination);

    while (end > 0 && path[end - 1] == '/')
        end--;
    while (end > 0 && path[end - 1] != '/')
        end--;
    path[end] = '\0';

    for (size_t i = 1; target->make_parents && i < end; i++) {
        if (path[i] != '/')
            continue;
        path[i] = '\0';
        if (mkdir(path, 0755) == 0 && set_owner(target, AT_FDCWD, path) < 0)
            return error_sys(err, errno, "create folder %s", path);
        path[i] = '/';
    }

    int fd = open(end ? path : ".", DIR_FLAGS);
    if (fd < 0) {
        error_sys(err, errno, "open the folder %s", path);
        return error_as(err, err->errnum == ENOENT ? ERROR_NOT_FOUND : ERROR_INVALID);
    }
    return fd;
}

/* Chooses where the root goes by the rules of `docker cp`, which depend on the root's type. */
static int choose_root(struct unpacker *unpacker, struct archive_entry *root, struct error *err)
{
    const struct tree_target *target = unpacker->target;
    const char *destination = target->destination;
    size_t length = strlen(destination);
    struct stat status;

    if (length == 0 || length >= PATH_MAX)
        return error_set(err, ERROR_INVALID, "the destination must be 1 to %d bytes", PATH_MAX - 1);
    unpacker->root_is_folder = archive_entry_filetype(root) == AE_IFDIR;

    /* If the destination is a link, an earlier copy out of a guest may have put it there. */
    bool through_link =
        target->hostile && lstat(destination, &status) == 0 && S_ISLNK(status.st_mode);
    if (through_link && archive_entry_filetype(root) != AE_IFLNK)
        return error_set(err, ERROR_CONFLICT,
                         "%s is a link; remove it, or write %s/ to copy into the folder behind it",
                         destination, destination);

    bool exists = stat(destination, &status) == 0;
    if (exists && S_ISDIR(status.st_mode) && !through_link) {
        tree_base_name(target->source, unpacker->root, sizeof(unpacker->root));
        if (unpacker->root[0] == '\0')
            unpacker->root[0] = '.';
        unpacker->base = open(destination, DIR_FLAGS);
        return unpacker->base < 0 ? error_sys(err, errno, "open %s", destination) : 0;
    }
    if (exists && unpacker->root_is_folder)
        return error_set(err, ERROR_CONFLICT, "cannot copy a folder onto the file %s", destination);

    tree_base_name(destination, unpacker->root, sizeof(unpacker->root));
    if (unpacker->root[0] == '\0' || (destination[length - 1] == '/' && !unpacker->root_is_folder))
        return error_set(err, ERROR_NOT_FOUND, "the folder %s does not exist", destination);
    unpacker->base = open_parent(target, err);
    return unpacker->base < 0 ? -1 : 0;
}

static void unpacker_free(struct unpacker *unpacker)
{
    archive_read_free(unpacker->archive);
    writer_clear(&unpacker->folders);
    closep(&unpacker->base);
    free(unpacker);
}
DEFINE_CLEANUP(struct unpacker *, unpacker_free)

int tree_unpack(int in, const struct tree_target *target, struct error *err)
{
    AUTO(unpacker_freep) struct unpacker *unpacker = calloc(1, sizeof(*unpacker));
    char root[PATH_MAX] = "";
    struct archive_entry *entry;
    int result;

    if (!unpacker)
        return error_sys(err, ENOMEM, "copy to %s", target->destination);
    unpacker->target = target;
    unpacker->base = -1;
    unpacker->archive = archive_read_new();
    archive_read_support_format_tar(unpacker->archive);
    if (archive_read_open_fd(unpacker->archive, in, BLOCK_BYTES) != ARCHIVE_OK)
        return read_failed(unpacker, err);

    while ((result = archive_read_next_header(unpacker->archive, &entry)) != ARCHIVE_EOF) {
        const char *member =
            result < ARCHIVE_WARN || result == ARCHIVE_RETRY ? NULL : archive_entry_pathname(entry);
        if (!member)
            return read_failed(unpacker, err);

        size_t length = strcspn(member, "/");
        if (unpacker->base < 0) {
            snprintf(root, sizeof(root), "%.*s", (int)length, member);
            if (choose_root(unpacker, entry, err) < 0)
                return -1;
        } else if (length != strlen(root) || memcmp(member, root, length) != 0) {
            return error_set(err, ERROR_INVALID, "archive entry '%s' is outside its root '%s'",
                             member, root);
        }
        if (unpack_entry(unpacker, entry, err) < 0)
            return -1;
    }
    if (unpacker->base < 0)
        return error_set(err, ERROR_INVALID, "the archive is empty");
    return finish_folders(unpacker, err);
}
