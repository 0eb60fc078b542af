#include "jail/fuse.h"

#include "base/io.h"
#include "base/scope.h"
#include "jail/seccomp.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>

enum { SERVER_STACK_BYTES = 16 * 1024 };

int fuse_mount_file(const struct jail_disk_server *fuse, const char *owner)
{
    if (fuse->socket)
        return fuse->socket;

    AUTO(closep) int device = open(FUSE_DEVICE, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    AUTO(closep) int context = device < 0 ? -1 : fsopen("fuse", FSOPEN_CLOEXEC);
    const struct fd_path path = io_fd_path(device, NULL);
    const char *const options[][2] = { { "fd", strrchr(path.text, '/') + 1 },
                                       { "rootmode", "100600" },
                                       { "user_id", owner },
                                       { "group_id", owner } };

    if (context < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (fsconfig(context, FSCONFIG_SET_STRING, options[i][0], options[i][1], 0) < 0)
            return -1;
    if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;

    AUTO(closep)
    int file =
        fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
    return file < 0 || dup2(file, fuse->file) < 0 ? -1 : take_fd(&device);
}

struct server {
    const struct jail_disk_server *fuse;
    int device;
    GBytes *filter;
    int errnum;
};

/*
 * The program's descriptor is closed here too, but the jail's /proc/self/fd is that of its first
 * process, which still has it. All signals stay blocked, so that a SIGTERM to the whole service
 * does not take the disk from a running VMM.
 */
__attribute__((no_sanitize("address", "thread"))) static int run_server(void *data)
{
    struct server *server = data;
    const char *const argv[] = { server->fuse->name, NULL };

    if (dup2(server->device, FUSE_FD_DEVICE) >= 0 &&
        dup2(server->fuse->listener, FUSE_FD_LISTENER) >= 0 &&
        close_range(FUSE_FD_LISTENER + 1, ~0U, 0) == 0 &&
        (!server->filter || seccomp_enter(server->filter) == 0))
        execve(io_fd_path(server->fuse->program, NULL).text, (char *const *)argv,
               (char *const[]){ NULL });
    server->errnum = errno;
    return 127;
}

int fuse_start_server(const struct jail_disk_server *fuse, int device, GBytes *filter)
{
    struct server server = { fuse, device, filter, 0 };
    _Alignas(16) char stack[SERVER_STACK_BYTES];

    if (clone(run_server, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, &server) < 0)
        return -1;
    close(device);
    close(fuse->program);
    close(fuse->listener);
    errno = server.errnum;

    /* The file has no owner, and cannot be opened for writing, until the server has been asked. */
    return server.errnum ? -1 : fstat(fuse->file, &(struct stat){ 0 });
}
