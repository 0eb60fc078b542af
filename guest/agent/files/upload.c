/*
 * The helper that writes files. An upload takes effect whole or not at all.
 *
 * A file is written in place, so that it keeps its links, its mode and its watchers. A new file
 * gets its bytes as they come, and is removed again if the upload fails, as are new folders. The
 * bytes for files that exist wait in a spool until the last file has ended.
 */
#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/account.h"
#include "guest/agent/files/files.h"
#include "guest/agent/files/paths.h"

#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>

enum { BLOCK_BYTES = 128 * 1024 };

/* One step of an upload. The steps are linked in both directions, in the order of their making. */
struct step {
    enum {
        MADE_FOLDER,
        MADE_FILE,
        WRITE_DIRECTLY, /* to a file that this upload has made, or to a device or a pipe */
        WRITE_FROM_SPOOL,
    } kind;
    off_t start; /* in the spool */
    off_t size;
    struct step *next;
    struct step *previous;
    char path[];
};

struct upload {
    char **metadata;
    struct step *first;
    struct step *last;
    int fd; /* the file that has begun and not ended, or -1 */
    int spool;
    off_t spool_bytes;
};

static int add_step(struct upload *upload, int kind, const char *path, struct error *err)
{
    struct step *step = malloc(sizeof(*step) + strlen(path) + 1);

    if (!step)
        return error_sys(err, ENOMEM, "write %s", path);
    *step = (struct step){ .kind = kind, .start = upload->spool_bytes, .previous = upload->last };
    memcpy(step->path, path, strlen(path) + 1);
    *(upload->last ? &upload->last->next : &upload->first) = step;
    upload->last = step;
    return 0;
}

static void forget_steps(struct upload *upload, bool undo)
{
    while (upload->last) {
        AUTO(freep) struct step *step = upload->last;

        if (undo && (step->kind == MADE_FOLDER || step->kind == MADE_FILE))
            unlinkat(AT_FDCWD, step->path, step->kind == MADE_FOLDER ? AT_REMOVEDIR : 0);
        upload->last = step->previous;
    }
    upload->first = NULL;
}

static void upload_abandon(struct upload *upload)
{
    closep(&upload->fd);
    closep(&upload->spool);
    forget_steps(upload, true);
}

static int make_parents(struct upload *upload, char path[PATH_MAX], struct error *err)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';

        int made = path_make_folder(path);
        if (made < 0 && errno != EEXIST)
            return path_error("create the folder", path, err);
        if (made == 0 && add_step(upload, MADE_FOLDER, path, err) < 0)
            return -1;
    }
    return 0;
}

static int open_spool(void)
{
    char name[] = "/.ramet-upload-XXXXXX";
    int fd = open("/", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

    if (fd < 0 && (fd = mkostemp(name, O_CLOEXEC)) >= 0)
        unlink(name);
    return fd;
}

static int replace_metadata(int fd, char **pairs)
{
    char names[XATTR_LIST_MAX];
    char key[XATTR_NAME_MAX + 1];
    ssize_t size = flistxattr(fd, names, sizeof(names));

    for (const char *name = names; name - names < size; name += strlen(name) + 1)
        if (strncmp(name, FILES_METADATA_PREFIX, strlen(FILES_METADATA_PREFIX)) == 0 &&
            fremovexattr(fd, name) < 0)
            return -1;
    for (; *pairs; pairs++) {
        int length = (int)strcspn(*pairs, "=");
        const char *value = *pairs + length + ((*pairs)[length] == '=');

        snprintf(key, sizeof(key), FILES_METADATA_PREFIX "%.*s", length, *pairs);
        if (fsetxattr(fd, key, value, strlen(value), 0) < 0)
            return -1;
    }
    return 0;
}

static int set_attributes(int fd, const char *path, char **metadata, struct error *err)
{
    struct file_owner owner = account_helper_owner();
    struct stat status;

    if (fstat(fd, &status) == 0 && path_size_is_true(fd, &status) &&
        (status.st_uid != owner.uid || status.st_gid != owner.gid) &&
        fchown(fd, owner.uid, owner.gid) < 0 && errno != EPERM)
        return path_error("set the owner of", path, err);
    return replace_metadata(fd, metadata) < 0 ? path_error("set the metadata of", path, err) : 0;
}

static int begin_file(struct upload *upload, const char *given, struct error *err)
{
    const int flags = O_WRONLY | O_CLOEXEC | O_NOCTTY;
    char path[PATH_MAX];
    char real[PATH_MAX];
    struct stat status;

    closep(&upload->fd);
    if (path_resolve(given, path, err) < 0 || make_parents(upload, path, err) < 0)
        return -1;
    upload->fd = open(path, flags);

    bool is_new = upload->fd < 0 && errno == ENOENT;
    if (is_new)
        upload->fd = open(path, flags | O_CREAT, 0666);
    if (upload->fd < 0 || fstat(upload->fd, &status) < 0)
        return path_error("write", path, err);
    /* Through a dangling link, the new file is the link's target. */
    if (is_new && add_step(upload, MADE_FILE, realpath(path, real) ? real : path, err) < 0)
        return -1;
    if (is_new || !S_ISREG(status.st_mode))
        return set_attributes(upload->fd, path, upload->metadata, err) < 0
                   ? -1
                   : add_step(upload, WRITE_DIRECTLY, path, err);
    if (upload->spool < 0 && (upload->spool = open_spool()) < 0)
        return path_error("make room for", path, err);
    return add_step(upload, WRITE_FROM_SPOOL, path, err);
}

static int write_data(struct upload *upload, const struct frame *frame, struct error *err)
{
    struct step *step = upload->last;
    bool spools = step->kind == WRITE_FROM_SPOOL;

    if (io_write_all(spools ? upload->spool : upload->fd, frame->data, frame->size) < 0)
        return path_error("write", step->path, err);
    step->size += (off_t)frame->size;
    upload->spool_bytes += spools ? (off_t)frame->size : 0;
    return 0;
}

/* Takes the disk space for a file's new contents. Filesystems that cannot are left to try. */
static int reserve(const struct step *step, struct error *err)
{
    AUTO(closep) int fd = open(step->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);

    if (fd < 0 || (step->size > 0 && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, step->size) < 0 &&
                   (errno == ENOSPC || errno == EDQUOT)))
        return path_error("write", step->path, err);
    return 0;
}

/* Gives back what `reserve` took past the end of a file. */
static void unreserve(const struct step *step)
{
    AUTO(closep) int fd = open(step->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    struct stat status;

    if (fd >= 0 && fstat(fd, &status) == 0 && path_size_is_true(fd, &status) &&
        status.st_size < step->size && ftruncate(fd, status.st_size) == 0)
        futimens(fd, (const struct timespec[]){ status.st_atim, status.st_mtim });
}

static int reserve_all(const struct upload *upload, struct error *err)
{
    const struct step *step = upload->first;

    while (step && (step->kind != WRITE_FROM_SPOOL || reserve(step, err) == 0))
        step = step->next;
    if (!step)
        return 0;
    for (; step; step = step->previous)
        if (step->kind == WRITE_FROM_SPOOL)
            unreserve(step);
    return -1;
}

/* The file is truncated last, because that would give up the space that was reserved. */
static int replace(const struct upload *upload, const struct step *step, struct error *err)
{
    AUTO(closep) int fd = open(step->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);

    if (fd >= 0 && set_attributes(fd, step->path, upload->metadata, err) < 0)
        return -1;
    if (fd < 0 || lseek(upload->spool, step->start, SEEK_SET) < 0 ||
        path_copy_bytes(upload->spool, fd, (uint64_t)step->size) < 0 ||
        ftruncate(fd, step->size) < 0)
        return path_error("write", step->path, err);
    return 0;
}

static int commit(struct upload *upload, struct writer *out, struct error *err)
{
    if (reserve_all(upload, err) < 0)
        return -1;
    for (const struct step *step = upload->first; step; step = step->next)
        if (step->kind == WRITE_FROM_SPOOL && replace(upload, step, err) < 0)
            return -1;

    int result = 0;
    for (const struct step *step = upload->first; step && result == 0; step = step->next)
        if (step->kind == WRITE_DIRECTLY || step->kind == WRITE_FROM_SPOOL)
            result = path_frame_entry(step->path, out, NULL, err);
    forget_steps(upload, false);
    return result;
}

static int take_frame(struct upload *upload, const struct frame *frame, struct writer *out,
                      struct error *err)
{
    struct reader fields = { .data = frame->data, .size = frame->size };

    if (frame->type == FILES_BEGIN)
        return begin_file(upload, get_text(&fields), err);
    if (upload->fd < 0 || !upload->last)
        return error_set(err, ERROR_INVALID, "no file of the upload has begun");
    if (frame->type != FILES_END)
        return write_data(upload, frame, err);
    closep(&upload->fd);
    return get_u8(&fields) ? 0 : commit(upload, out, err);
}

int files_write(char **argv, struct error *err)
{
    AUTO(upload_abandon) struct upload upload = { .metadata = argv, .fd = -1, .spool = -1 };
    AUTO(writer_clear) struct writer in = { 0 };
    /* sent last, since the host reads only after it has sent all */
    AUTO(writer_clear) struct writer out = { 0 };
    struct frame frame;
    ssize_t count;

    while ((count = read(STDIN_FILENO, writer_extend(&in, BLOCK_BYTES), BLOCK_BYTES)) > 0) {
        size_t used = 0;

        in.size -= BLOCK_BYTES - (size_t)count;
        for (; (count = frame_parse(in.data + used, in.size - used, &frame, err));
             used += (size_t)count)
            if (count < 0 || take_frame(&upload, &frame, &out, err) < 0)
                return -1;
        writer_consume(&in, used);
    }
    if (upload.last)
        return error_set(err, ERROR_INVALID, "the upload of %s was cut short", upload.last->path);
    return path_send(&out, err);
}
