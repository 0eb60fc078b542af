#include "base/socket.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

int socket_check_path(const char *path, struct error *err)
{
    size_t length = strlen(path);

    if (length == 0)
        return error_set(err, ERROR_INVALID, "the socket path is empty");
    if (length > SOCKET_PATH_MAX_BYTES) {
        size_t over = length - SOCKET_PATH_MAX_BYTES;
        return error_set(err, ERROR_INVALID,
                         "the socket path is %zu bytes long and the limit is %d; remove %zu "
                         "byte%s from %s",
                         length, SOCKET_PATH_MAX_BYTES, over, over == 1 ? "" : "s", path);
    }
    return 0;
}

static int open_socket(int dir, const char *name, struct sockaddr_un *address, struct error *err)
{
    struct fd_path through_dir = io_fd_path(dir, name);
    const char *path = dir == AT_FDCWD ? name : through_dir.text;

    if (socket_check_path(path, err) < 0)
        return -1;
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    memcpy(address->sun_path, path, strlen(path));

    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd < 0 ? error_sys(err, errno, "create socket %s", name) : fd;
}

int socket_listen(int dir, const char *name, struct error *err)
{
    struct sockaddr_un address;
    AUTO(closep) int fd = open_socket(dir, name, &address, err);

    if (fd < 0)
        return -1;
    if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_sys(err, errno, "listen on %s", name);
    return take_fd(&fd);
}

int socket_connect(int dir, const char *name, struct error *err)
{
    struct sockaddr_un address;
    AUTO(closep) int fd = open_socket(dir, name, &address, err);

    if (fd < 0)
        return -1;
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return error_sys(err, errno, "connect to %s", name);
    return take_fd(&fd);
}

int socket_send(int socket, const void *data, size_t size, int fd, struct wait wait,
                struct error *err)
{
    return socket_send_many(socket, data, size, &fd, fd >= 0, wait, err);
}

int socket_send_many(int socket, const void *data, size_t size, const int *fds, int fd_count,
                     struct wait wait, struct error *err)
{
    size_t fd_bytes = (size_t)fd_count * sizeof(int);
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(SOCKET_MAX_FDS * sizeof(int))];
    } control = { .bytes = { 0 } };

    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(fd_bytes);
    if (fd_count > 0)
        memcpy(CMSG_DATA(&control.header), fds, fd_bytes);

    for (size_t done = 0; done < size;) {
        struct iovec rest = { .iov_base = (char *)data + done, .iov_len = size - done };
        struct msghdr message = { .msg_iov = &rest, .msg_iovlen = 1 };

        if (fd_count > 0 && done == 0) {
            message.msg_control = control.bytes;
            message.msg_controllen = CMSG_SPACE(fd_bytes);
        }
        ssize_t count = sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (count > 0)
            done += (size_t)count;
        else if (errno != EAGAIN && errno != EINTR)
            return error_sys(err, errno, "send");
        else if (wait_fd(wait, socket, POLLOUT, err) < 0)
            return -1;
    }
    return 0;
}

ssize_t socket_receive(int socket, void *data, size_t size, int *fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = { .bytes = { 0 } };
    struct iovec whole = { .iov_base = data, .iov_len = size };
    /* With room for exactly one descriptor, the kernel closes any others. */
    struct msghdr message = { .msg_iov = &whole,
                              .msg_iovlen = 1,
                              .msg_control = control.bytes,
                              .msg_controllen = CMSG_LEN(sizeof(int)) };
    ssize_t count = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    *fd = -1;
    if (count >= 0 && control.header.cmsg_type == SCM_RIGHTS &&
        control.header.cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
    return count;
}
