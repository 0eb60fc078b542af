/* The protocol is in draft-ietf-secsh-filexfer-02, and its one extension in OpenSSH's PROTOCOL. */
#include "guest/agent/files/sftp.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/account.h"
#include "proto/frame.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>

#define POSIX_RENAME "posix-rename@openssh.com"

enum { VERSION = 3, PACKET_MAX_BYTES = 256 * 1024, READ_MAX_BYTES = 255 * 1024 };
enum { HANDLES_MAX = 1024, NAMES_AT_ONCE = 100 };

enum {
    FXP_INIT = 1,
    FXP_VERSION,
    FXP_OPEN,
    FXP_CLOSE,
    FXP_READ,
    FXP_WRITE,
    FXP_LSTAT,
    FXP_FSTAT,
    FXP_SETSTAT,
    FXP_FSETSTAT,
    FXP_OPENDIR,
    FXP_READDIR,
    FXP_REMOVE,
    FXP_MKDIR,
    FXP_RMDIR,
    FXP_REALPATH,
    FXP_STAT,
    FXP_RENAME,
    FXP_READLINK,
    FXP_SYMLINK,
    FXP_STATUS = 101,
    FXP_HANDLE,
    FXP_DATA,
    FXP_NAME,
    FXP_ATTRS,
    FXP_EXTENDED = 200,
};

enum { FX_OK, FX_EOF, FX_NO_SUCH_FILE, FX_DENIED, FX_FAILURE, FX_BAD_MESSAGE, FX_UNSUPPORTED = 8 };
enum { ATTR_SIZE = 1, ATTR_OWNER = 2, ATTR_MODE = 4, ATTR_TIMES = 8 };
enum { FXF_READ = 1, FXF_WRITE = 2, FXF_APPEND = 4, FXF_CREAT = 8, FXF_TRUNC = 16, FXF_EXCL = 32 };

/*
 * A request's function returns the type of the reply that it has written, or 0 for plain success,
 * or -1 with errno set. ENODATA stands for the end of a file or a folder.
 */
struct session {
    struct reader args;
    struct writer reply;
    /* A handle is a descriptor's number. */
    bool is_open[HANDLES_MAX];
    DIR *folders[HANDLES_MAX];
};

struct path {
    char text[PATH_MAX];
};

struct attributes {
    uint32_t flags;
    uint64_t size;
    uid_t uid;
    gid_t gid;
    mode_t mode;
    struct timespec times[2];
};

static int fail(int errnum)
{
    errno = errnum;
    return -1;
}

static void put_string(struct writer *writer, const char *text)
{
    put_bytes(writer, text, strlen(text));
}

static struct path get_path(struct reader *args)
{
    struct path path = { "" };
    size_t size;
    const uint8_t *data = get_bytes(args, &size);

    if (size >= sizeof(path.text) || (size > 0 && memchr(data, '\0', size)))
        args->bad = true;
    else if (size > 0)
        memcpy(path.text, data, size);
    return path;
}

static int get_handle(struct session *session)
{
    struct reader handle = { 0 };

    handle.data = get_bytes(&session->args, &handle.size);

    uint32_t fd = get_u32(&handle);
    return fd < HANDLES_MAX && session->is_open[fd] ? (int)fd : -1;
}

static struct attributes get_attributes(struct reader *args, mode_t usual_mode)
{
    struct attributes given = { .flags = get_u32(args), .mode = usual_mode };

    if (given.flags & ATTR_SIZE)
        given.size = get_u64(args);
    if (given.flags & ATTR_OWNER) {
        given.uid = get_u32(args);
        given.gid = get_u32(args);
    }
    if (given.flags & ATTR_MODE)
        given.mode = get_u32(args) & ALLPERMS;
    for (int i = 0; i < 2 && (given.flags & ATTR_TIMES); i++)
        given.times[i].tv_sec = get_u32(args);
    return given;
}

static void put_attributes(struct writer *reply, const struct stat *status)
{
    put_u32(reply, ATTR_SIZE | ATTR_OWNER | ATTR_MODE | ATTR_TIMES);
    put_u64(reply, (uint64_t)status->st_size);
    put_u32(reply, status->st_uid);
    put_u32(reply, status->st_gid);
    put_u32(reply, status->st_mode);
    put_u32(reply, (uint32_t)status->st_atime);
    put_u32(reply, (uint32_t)status->st_mtime);
}

static int reply_handle(struct session *session, int fd)
{
    if (fd >= HANDLES_MAX)
        close(fd);
    if (fd < 0 || fd >= HANDLES_MAX)
        return fail(fd < 0 ? errno : EMFILE);
    session->is_open[fd] = true;
    put_u32(&session->reply, sizeof(uint32_t));
    put_u32(&session->reply, (uint32_t)fd);
    return FXP_HANDLE;
}

static int reply_name(struct session *session, const char *name)
{
    put_u32(&session->reply, 1);
    put_string(&session->reply, name);
    put_string(&session->reply, name);
    put_u32(&session->reply, 0);
    return FXP_NAME;
}

static int reply_attributes(struct session *session, int dir, const char *path, int flags)
{
    struct stat status;

    if (fstatat(dir, path, &status, flags) < 0)
        return -1;
    put_attributes(&session->reply, &status);
    return FXP_ATTRS;
}

static int open_file(struct session *session, const char *path)
{
    uint32_t how = get_u32(&session->args);
    mode_t mode = get_attributes(&session->args, 0666).mode;
    int flags = !(how & FXF_WRITE) ? O_RDONLY : (how & FXF_READ) ? O_RDWR : O_WRONLY;

    flags |= (how & FXF_APPEND ? O_APPEND : 0) | (how & FXF_CREAT ? O_CREAT : 0) |
             (how & FXF_TRUNC ? O_TRUNC : 0) | (how & FXF_EXCL ? O_EXCL : 0);
    return session->args.bad ? fail(EBADMSG)
                             : reply_handle(session, open(path, flags | O_CLOEXEC, mode));
}

static int read_file(struct session *session, int fd)
{
    static char block[READ_MAX_BYTES];
    uint64_t offset = get_u64(&session->args);
    uint32_t most = get_u32(&session->args);
    ssize_t count = pread(fd, block, MIN(most, sizeof(block)), (off_t)offset);

    if (count <= 0)
        return fail(count < 0 ? errno : ENODATA);
    put_bytes(&session->reply, block, (size_t)count);
    return FXP_DATA;
}

static int write_file(struct session *session, int fd)
{
    uint64_t offset = get_u64(&session->args);
    size_t size;
    const uint8_t *data = get_bytes(&session->args, &size);

    return session->args.bad ? fail(EBADMSG) : io_pwrite_all(fd, data, size, (off_t)offset);
}

/* `fd` is the file at `path`, or -1 if it is not open. */
static int set_attributes(struct session *session, int fd, const char *path)
{
    struct attributes given = get_attributes(&session->args, 0);
    off_t size = (off_t)given.size;

    if (session->args.bad)
        return fail(EBADMSG);
    /* A file can be open for writing and yet be read-only, so the size needs the descriptor. */
    if ((given.flags & ATTR_SIZE) && (fd < 0 ? truncate(path, size) : ftruncate(fd, size)) < 0)
        return -1;
    if (((given.flags & ATTR_OWNER) && chown(path, given.uid, given.gid) < 0) ||
        ((given.flags & ATTR_MODE) && chmod(path, given.mode) < 0))
        return -1;
    return given.flags & ATTR_TIMES ? utimensat(AT_FDCWD, path, given.times, 0) : 0;
}

/* Clients show an entry's long name as it is, so it reads like a line of `ls -l`. */
static void put_entry(struct writer *out, const char *name, const struct stat *status)
{
    char modes[] = "?rwxrwxrwx";
    char line[NAME_MAX + 2 * LOGIN_NAME_MAX + 96];
    char date[32] = "";
    struct tm parts;

    modes[0] = "?pc?d?b?-?l?s???"[IFTODT(status->st_mode)];
    for (int i = 0; i < 9; i++)
        if (!(status->st_mode & (S_IRUSR >> i)))
            modes[i + 1] = '-';
    if (gmtime_r(&status->st_mtime, &parts))
        strftime(date, sizeof(date), "%b %e %H:%M", &parts);
    snprintf(line, sizeof(line), "%s %3lu %-8s %-8s %8ld %s %s", modes, status->st_nlink,
             account_user_name(status->st_uid), account_group_name(status->st_gid), status->st_size,
             date, name);
    put_string(out, name);
    put_string(out, line);
    put_attributes(out, status);
}

static int read_folder(struct session *session, int fd)
{
    AUTO(writer_clear) struct writer entries = { 0 };
    uint32_t count = 0;
    struct stat status;

    if (!session->folders[fd] && !(session->folders[fd] = fdopendir(fd)))
        return -1;
    for (const struct dirent *entry;
         count < NAMES_AT_ONCE && (entry = readdir(session->folders[fd]));) {
        if (fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        put_entry(&entries, entry->d_name, &status);
        count++;
    }
    if (count == 0)
        return fail(ENODATA);
    put_u32(&session->reply, count);
    put_raw(&session->reply, entries.data, entries.size);
    return FXP_NAME;
}

static int on_handle(struct session *session, uint8_t type)
{
    int fd = get_handle(session);

    if (fd < 0)
        return fail(EBADF);
    switch (type) {
    case FXP_READ:
        return read_file(session, fd);
    case FXP_WRITE:
        return write_file(session, fd);
    case FXP_FSTAT:
        return reply_attributes(session, fd, "", AT_EMPTY_PATH);
    case FXP_FSETSTAT:
        return set_attributes(session, fd, io_fd_path(fd, NULL).text);
    case FXP_READDIR:
        return read_folder(session, fd);
    default:
        session->is_open[fd] = false;
        return session->folders[fd] ? closedir(TAKE(session->folders[fd])) : close(fd);
    }
}

/* Clients resolve the path of a file that they are about to create, so its last part may be new. */
static int resolve(struct session *session, char *path)
{
    char real[PATH_MAX];
    char joined[2 * PATH_MAX];

    if (realpath(*path ? path : ".", real))
        return reply_name(session, real);
    if (errno != ENOENT)
        return -1;

    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    if (!realpath(!slash ? "." : *path ? path : "/", real))
        return -1;
    snprintf(joined, sizeof(joined), "%s/%s", real[1] ? real : "", slash ? slash + 1 : path);
    return reply_name(session, joined);
}

static int on_two_paths(struct session *session, uint8_t type, const char *first)
{
    struct path second = get_path(&session->args);

    if (session->args.bad)
        return fail(EBADMSG);
    /* The order of a link's paths is OpenSSH's, which clients follow against the draft. */
    if (type == FXP_SYMLINK)
        return symlink(first, second.text);
    return renameat2(AT_FDCWD, first, AT_FDCWD, second.text,
                     type == FXP_RENAME ? RENAME_NOREPLACE : 0);
}

static int on_path(struct session *session, uint8_t type)
{
    struct path path = get_path(&session->args);
    struct path link = { "" };

    if (session->args.bad)
        return fail(EBADMSG);
    switch (type) {
    case FXP_OPEN:
        return open_file(session, path.text);
    case FXP_OPENDIR:
        return reply_handle(session, open(path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    case FXP_STAT:
    case FXP_LSTAT:
        return reply_attributes(session, AT_FDCWD, path.text,
                                type == FXP_LSTAT ? AT_SYMLINK_NOFOLLOW : 0);
    case FXP_SETSTAT:
        return set_attributes(session, -1, path.text);
    case FXP_REMOVE:
        return unlink(path.text);
    case FXP_MKDIR:
        return mkdir(path.text, get_attributes(&session->args, 0777).mode);
    case FXP_RMDIR:
        return rmdir(path.text);
    case FXP_REALPATH:
        return resolve(session, path.text);
    case FXP_READLINK:
        return readlink(path.text, link.text, sizeof(link.text) - 1) < 0
                   ? -1
                   : reply_name(session, link.text);
    default:
        return on_two_paths(session, type, path.text);
    }
}

static int run(struct session *session, uint8_t type)
{
    static const uint8_t with_handle[] = { FXP_CLOSE, FXP_READ,     FXP_WRITE,
                                           FXP_FSTAT, FXP_FSETSTAT, FXP_READDIR };

    if (memchr(with_handle, type, sizeof(with_handle)))
        return on_handle(session, type);
    if (type == FXP_EXTENDED ? strcmp(get_path(&session->args).text, POSIX_RENAME) == 0
                             : type >= FXP_OPEN && type <= FXP_SYMLINK)
        return on_path(session, type);
    return fail(ENOSYS);
}

static uint32_t status_of(int errnum)
{
    switch (errnum) {
    case 0:
        return FX_OK;
    case ENODATA:
        return FX_EOF;
    case ENOENT:
    case ENOTDIR:
        return FX_NO_SUCH_FILE;
    case EACCES:
    case EPERM:
        return FX_DENIED;
    case EBADMSG:
        return FX_BAD_MESSAGE;
    case ENOSYS:
        return FX_UNSUPPORTED;
    default:
        return FX_FAILURE;
    }
}

/* Fills session->reply, and returns its type. */
static int answer(struct session *session)
{
    uint8_t type = get_u8(&session->args);
    uint32_t id = get_u32(&session->args);

    session->reply.size = 0;
    put_u32(&session->reply, type == FXP_INIT ? VERSION : id);
    if (type == FXP_INIT) {
        put_string(&session->reply, POSIX_RENAME);
        put_string(&session->reply, "1");
        return FXP_VERSION;
    }

    int result = run(session, type);
    int errnum = result < 0 ? errno : 0;
    if (result > 0)
        return result;
    put_u32(&session->reply, status_of(errnum));
    put_string(&session->reply, strerror(errnum));
    put_string(&session->reply, "");
    return FXP_STATUS;
}

int sftp_serve(char **argv, struct error *err)
{
    static struct session session;
    static uint8_t packet[PACKET_MAX_BYTES];
    AUTO(writer_clear) struct writer out = { 0 };

    (void)argv;
    if (chdir(account_helper_home()) < 0 && chdir("/") < 0)
        return error_sys(err, errno, "enter /");
    while (io_read_all(STDIN_FILENO, packet, sizeof(uint32_t)) == sizeof(uint32_t)) {
        uint32_t size = get_u32(&(struct reader){ .data = packet, .size = sizeof(uint32_t) });

        if (size > sizeof(packet) || io_read_all(STDIN_FILENO, packet, size) != (ssize_t)size)
            return error_set(err, ERROR_INVALID, "an SFTP request is cut off or too large");
        session.args = (struct reader){ .data = packet, .size = size };

        int type = answer(&session);
        out.size = 0;
        put_u32(&out, (uint32_t)session.reply.size + 1);
        put_u8(&out, (uint8_t)type);
        put_raw(&out, session.reply.data, session.reply.size);
        if (io_write_all(STDOUT_FILENO, out.data, out.size) < 0)
            return error_sys(err, errno, "send an SFTP reply");
    }
    return 0;
}
