#include "vmm/disk_conn.h"

#include "base/embedded.h"
#include "base/socket.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/socket.h>

#define SERVER_SOCKET "layers.sock"

enum { ANSWER_MS = 600 * 1000 };

int disk_conn_program(struct error *err)
{
    return embedded_open(DISK_SERVER_NAME, embedded_disk_server, embedded_disk_server_end, err);
}

int disk_conn_listen(struct vmm *vmm, struct error *err)
{
    AUTO(closep) int listener = socket_listen(vmm->dir, SERVER_SOCKET, err);

    if (listener < 0 || (vmm->disk_server = socket_connect(vmm->dir, SERVER_SOCKET, err)) < 0)
        return -1;
    return take_fd(&listener);
}

int disk_conn_adopt(struct vmm *vmm, struct error *err)
{
    if (faccessat(vmm->dir, SERVER_SOCKET, F_OK, 0) < 0 && errno == ENOENT)
        return 0;
    vmm->disk_server = socket_connect(vmm->dir, SERVER_SOCKET, err);
    return vmm->disk_server < 0 ? error_wrap(err, "its disk server") : 0;
}

/*
 * Without an answer, nobody knows which layer the server writes to. So the connection is then cut,
 * which makes the console's thread kill the VMM.
 */
static int await_reply(int server, struct disk_request *request, int *fd, struct error *err)
{
    struct disk_reply reply;

    if (wait_fd(wait_for_ms(ANSWER_MS), server, POLLIN, err) < 0 ||
        socket_receive(server, &reply, sizeof(reply), fd) != sizeof(reply)) {
        shutdown(server, SHUT_RDWR);
        return error_set(err, ERROR_NOT_RUNNING, "its disk server did not answer");
    }
    request->offset = reply.offset;
    if (!reply.failed)
        return 0;

    g_autofree char *why =
        text_printable(reply.message, (gssize)strnlen(reply.message, sizeof(reply.message)));
    error_set(err, reply.errnum == ENOSPC ? ERROR_NO_SPACE : ERROR_INTERNAL, "%s", why);
    err->errnum = reply.errnum;
    return -1;
}

/* `*fd` gets the descriptor that comes with the reply, if any. */
static int exchange(int server, struct disk_request *request, const int *fds, int fd_count, int *fd,
                    struct error *err)
{
    if (socket_send_many(server, request, sizeof(*request), fds, fd_count, wait_for_ms(ANSWER_MS),
                         err) < 0)
        shutdown(server, SHUT_RDWR);
    return await_reply(server, request, fd, err);
}

int disk_conn_ask(const struct vmm *vmm, struct disk_request *request, const int *fds, int fd_count,
                  struct error *err)
{
    AUTO(closep) int unasked = -1;

    return exchange(vmm->disk_server, request, fds, fd_count, &unasked, err);
}

int disk_conn_recall(const struct vmm *vmm, int index, struct error *err)
{
    struct disk_request request = { .op = DISK_RECALL, .index = (uint32_t)index };
    AUTO(closep) int fd = -1;

    if (exchange(vmm->disk_server, &request, NULL, 0, &fd, err) < 0)
        return -1;
    return fd < 0 ? error_sys(err, EMFILE, "receive a file from its disk server") : take_fd(&fd);
}
