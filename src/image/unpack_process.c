#include "image/unpack_process.h"

#include "base/embedded.h"
#include "base/file.h"
#include "image/unpacker/wire.h"
#include "jail/jail.h"

#include <fcntl.h>
#include <sys/socket.h>

int unpack_process_start(uint64_t memory_bytes, struct process *out, struct error *err)
{
    AUTO(closep) int cwd = dir_open(AT_FDCWD, "/", err);
    int program = embedded_open("ramet-unpack", embedded_unpacker, embedded_unpacker_end, err);
    g_autofree char *ours = g_strdup_printf("/proc/%d/fd/%d", getpid(), program);
    g_autofree char *theirs = g_strdup_printf("/proc/self/fd/%d", UNPACKER_FD_PROGRAM);
    g_autofree char *limit = g_strdup_printf("%lu", memory_bytes);
    uint32_t mechanisms;
    int ends[2];

    if (cwd < 0 || program < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, errno, "create a socket pair");

    AUTO(closep) int socket = ends[0];
    AUTO(closep) int other = ends[1];
    const struct process_spec spec = { .path = theirs,
                                       .argv = (const char *[]){ "ramet-unpack", limit, NULL },
                                       .fds = (int[UNPACKER_FD_COUNT]){ other, -1, -1, program },
                                       .fd_count = UNPACKER_FD_COUNT,
                                       .cwd = cwd };

    /* With room for a few blocks, the two processes work at the same time. */
    setsockopt(other, SOL_SOCKET, SO_SNDBUF, &(int){ 4 * UNPACK_BLOCK_BYTES }, sizeof(int));
    fcntl(socket, F_SETFL, O_NONBLOCK);
    if (jail_spawn(&(struct jail_spec){ .program_outside = ours }, &spec, out, &mechanisms, err) <
        0)
        return error_wrap(err, "start the unpacker");
    return take_fd(&socket);
}
