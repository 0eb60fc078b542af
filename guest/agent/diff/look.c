#include "guest/agent/diff/look.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/authority.h"
#include "guest/agent/diff/area.h"
#include "guest/agent/files/paths.h"
#include "guest/agent/overlay.h"
#include "proto/diff.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/xattr.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { BLOCK_BYTES = 64 * 1024 };

struct look {
    struct area area;
    enum layer layer;
    enum diff_look wanted;
    char folder[PATH_MAX]; /* the area's folder that was entered last */
    bool has_folder;       /* it exists, and is the working directory */
    struct writer out;
    char names[XATTR_LIST_MAX];
    char block[MAX(BLOCK_BYTES, XATTR_SIZE_MAX)];
};

/* Enters the folder of `path`, and returns its name there. Sets errno on failure. */
static const char *enter_folder(struct look *look, const char *path)
{
    bool is_top = strcmp(path, look->area.path) == 0;
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];

    snprintf(folder, sizeof(folder), "%.*s", is_top ? PATH_MAX : MAX((int)(slash - path), 1), path);
    if (strcmp(folder, look->folder) != 0) {
        AUTO(closep) int fd = area_open_folder(&look->area, look->layer, folder);

        if (fd < 0 ? !area_lacks() : fchdir(fd) < 0)
            return NULL;
        look->has_folder = fd >= 0;
        memcpy(look->folder, folder, strlen(folder) + 1);
    }
    errno = ENOENT;
    return !look->has_folder ? NULL : is_top ? "." : slash + 1;
}

/* A sum, since filesystems list attributes in different orders. */
static uint64_t hash_attributes(struct look *look, const char *name, const struct stat *status)
{
    ssize_t size = llistxattr(name, look->names, sizeof(look->names));
    uint64_t sum = S_ISCHR(status->st_mode) || S_ISBLK(status->st_mode) ? status->st_rdev : 0;

    for (const char *key = look->names; key - look->names < size; key += strlen(key) + 1) {
        ssize_t count = lgetxattr(name, key, look->block, XATTR_SIZE_MAX);

        if (count >= 0 && strncmp(key, OVERLAY_ATTRIBUTES, strlen(OVERLAY_ATTRIBUTES)) != 0)
            sum += XXH3_64bits_withSeed(look->block, (size_t)count, XXH3_64bits(key, strlen(key)));
    }
    return sum;
}

static int open_text(const char *text, struct stat *status)
{
    AUTO(closep) int fd = memfd_create("text", MFD_CLOEXEC);

    status->st_size = (off_t)strlen(text);
    return fd < 0 || io_write_all(fd, text, strlen(text)) < 0 ? -1 : take_fd(&fd);
}

/* Covers each block that is not all zeros, and its offset, so a hole costs nothing. */
static int put_digest(struct look *look, int fd, off_t size)
{
    XXH3_state_t state;

    XXH3_128bits_reset(&state);
    for (off_t at = 0; at < size; at += BLOCK_BYTES) {
        off_t data = size > BLOCK_BYTES ? lseek(fd, at, SEEK_DATA) : at;

        if (data < 0 && errno == ENXIO)
            break;
        at = MAX(at, data - data % BLOCK_BYTES);

        ssize_t count = io_pread_all(fd, look->block, BLOCK_BYTES, at);
        if (count < 0)
            return -1;
        if (count > 0 &&
            (look->block[0] || memcmp(look->block, look->block + 1, (size_t)count - 1) != 0)) {
            XXH3_128bits_update(&state, &at, sizeof(at));
            XXH3_128bits_update(&state, look->block, (size_t)count);
        }
    }

    const XXH128_hash_t digest = XXH3_128bits_digest(&state);
    put_bytes(&look->out, &digest, DIFF_DIGEST_BYTES);
    return 0;
}

/* The file may have shrunk, so the count is written again afterwards. */
static int put_contents(struct look *look, int fd, size_t most)
{
    size_t start = look->out.size;

    put_u32(&look->out, 0);

    ssize_t count = io_pread_all(fd, writer_extend(&look->out, most), most, 0);
    look->out.size = start;
    put_u32(&look->out, (uint32_t)MAX(count, 0));
    look->out.size += (size_t)MAX(count, 0);
    return count < 0 ? -1 : 0;
}

static bool is_made_by_ramet(const struct look *look, const char *path)
{
    if (!area_makes_folder(&look->area, path))
        return false;

    AUTO(closep) int lower = area_open_folder(&look->area, LAYER_LOWER, path);
    return lower < 0;
}

static void put_status(struct look *look, const struct stat *status, uint64_t attributes,
                       bool is_made)
{
    put_u32(&look->out, status->st_mode);
    put_u32(&look->out, status->st_uid);
    put_u32(&look->out, status->st_gid);
    put_u64(&look->out, (uint64_t)status->st_size);
    put_u64(&look->out, attributes);
    put_u8(&look->out, is_made);
}

/* Writes nothing if the path is absent. Sets errno on failure. */
static int put_path(struct look *look, const char *path, uint64_t size)
{
    const char *name = enter_folder(look, path);
    char target[PATH_MAX] = "";
    struct stat status;

    if (!name || lstat(name, &status) < 0 ||
        (S_ISLNK(status.st_mode) && readlink(name, target, sizeof(target) - 1) < 0))
        return -1;

    bool is_file = S_ISREG(status.st_mode);
    AUTO(freep)
    char *bundle = is_file && look->area.is_root && look->layer == LAYER_NOW
                       ? authority_bundle_without(path)
                       : NULL;
    const char *text = S_ISLNK(status.st_mode) ? target : bundle;
    AUTO(closep) int fd = text ? open_text(text, &status) : -1;
    if (!is_file && !text)
        status.st_size = 0;

    bool reads =
        status.st_size > 0 && (look->wanted == LOOK_CONTENTS ||
                               (look->wanted == LOOK_DIGEST && (uint64_t)status.st_size == size));
    if (reads && !text)
        fd = open(name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (reads && fd < 0)
        return -1;
    put_status(look, &status, hash_attributes(look, name, &status),
               S_ISDIR(status.st_mode) && is_made_by_ramet(look, path));
    if (!reads) {
        put_bytes(&look->out, "", 0);
        return 0;
    }
    return look->wanted == LOOK_DIGEST ? put_digest(look, fd, status.st_size)
                                       : put_contents(look, fd, size);
}

int diff_look(char **argv, struct error *err)
{
    static struct look look;
    struct reader *input = &look.area.input;

    if (area_open(argv, &look.area, err) < 0)
        return -1;
    look.layer = strcmp(argv[2], "lower") == 0 ? LAYER_LOWER : LAYER_NOW;
    look.wanted = get_u8(input);
    while (input->size > 0) {
        const char *path = get_text(input);
        uint64_t size = get_u64(input);

        if (reader_check(input, err) < 0)
            return -1;
        if (put_path(&look, path, size) < 0) {
            if (!area_lacks())
                return error_sys(err, errno, "read %s", path);
            put_status(&look, &(struct stat){ 0 }, 0, false);
            put_bytes(&look.out, "", 0);
        }
        if (look.out.size >= BLOCK_BYTES && path_send(&look.out, err) < 0)
            return -1;
    }
    return path_send(&look.out, err);
}
