/* Without _GNU_SOURCE, libc declares the socket calls with plain pointers instead of unions. */
#undef _GNU_SOURCE
#undef _FORTIFY_SOURCE
#define _DEFAULT_SOURCE

#include "net/stack/sockets.h"

#include "base/scope.h"
#include "net/stack/wire.h"

#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

static enum { TCP_OPEN, TCP_CONNECTING, UDP_OPEN, UDP_UNPAIRED } states[SOCKETS_MAX];

static struct endpoint endpoint_of(const struct sockaddr *address)
{
    const struct sockaddr_in *inet = (const struct sockaddr_in *)address;

    return (struct endpoint){ .address = ntohl(inet->sin_addr.s_addr),
                              .port = ntohs(inet->sin_port) };
}

/* Makes `fd` one end of a pair whose other end goes to the daemon. */
static int pair_with_daemon(int fd, int type, struct wire_request request)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
    struct iovec data = { &request, sizeof(request) };
    const struct msghdr message = { .msg_iov = &data,
                                    .msg_iovlen = 1,
                                    .msg_control = &control,
                                    .msg_controllen = sizeof(control) };
    int ends[2];

    if (socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends) < 0)
        return -1;
    AUTO(closep) int ours = ends[0];
    AUTO(closep) int theirs = ends[1];
    memcpy(CMSG_DATA(&control.header), &theirs, sizeof(theirs));
    return sendmsg(WIRE_FD_CONTROL, &message, 0) < 0 || dup2(ours, fd) < 0 ? -1 : 0;
}

/* Returns a placeholder, which connect or sendto replaces once the destination is known. */
int socket(int domain, int type, int protocol)
{
    AUTO(closep)
    int fd =
        domain == AF_INET && !protocol ? (int)syscall(SYS_socket, AF_UNIX, SOCK_STREAM, 0) : -1;

    errno = ENETUNREACH;
    if (fd < 0 || fd >= SOCKETS_MAX)
        return -1;
    states[fd] = (type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) == SOCK_STREAM ? TCP_OPEN : UDP_UNPAIRED;
    return take_fd(&fd);
}

int connect(int fd, const struct sockaddr *addr, socklen_t len)
{
    (void)len;
    if (pair_with_daemon(fd, SOCK_STREAM, (struct wire_request){ WIRE_TCP, endpoint_of(addr) }) < 0)
        return -1;
    states[fd] = TCP_CONNECTING;
    errno = EINPROGRESS;
    return -1;
}

/* The daemon closes a pair that has been idle, and the next datagram makes a new one. */
ssize_t sendto(int fd, const void *buf, size_t n, int flags, const struct sockaddr *addr,
               socklen_t addr_len)
{
    struct endpoint to = endpoint_of(addr);
    struct iovec parts[] = { { &to, sizeof(to) }, { (void *)buf, n } };
    const struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT_OF(parts) };

    (void)addr_len;
    if (states[fd] == UDP_OPEN && (sendmsg(fd, &message, flags) >= 0 || errno == EAGAIN))
        return (ssize_t)n;
    if (pair_with_daemon(fd, SOCK_SEQPACKET, (struct wire_request){ .kind = WIRE_UDP }) < 0)
        return -1;
    states[fd] = UDP_OPEN;
    return sendmsg(fd, &message, flags) < 0 ? -1 : (ssize_t)n;
}

/* A datagram from address 0 is the daemon's refusal, which libslirp passes on as ICMP. */
ssize_t recvfrom(int fd, void *buf, size_t n, int flags, struct sockaddr *addr, socklen_t *addr_len)
{
    struct endpoint from = { 0 };
    struct iovec parts[] = { { &from, sizeof(from) }, { buf, n } };
    struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT_OF(parts) };
    ssize_t count = syscall(SYS_recvmsg, fd, &message, flags);

    if (!from.address) {
        errno = ECONNREFUSED;
        return -1;
    }
    *(struct sockaddr_in *)addr = (struct sockaddr_in){ .sin_family = AF_INET,
                                                        .sin_port = htons(from.port),
                                                        .sin_addr.s_addr = htonl(from.address) };
    *addr_len = sizeof(struct sockaddr_in);
    return count - (ssize_t)sizeof(from);
}

/* libslirp uses recvmsg only for the error queue, where a Unix socket would return data instead. */
ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    (void)fd;
    (void)message;
    (void)flags;
    errno = EAGAIN;
    return -1;
}

void sockets_before_poll(struct pollfd *entry)
{
    if (states[entry->fd] == TCP_CONNECTING)
        entry->events = POLLIN;
    else if (states[entry->fd] == UDP_UNPAIRED)
        entry->fd = -1;
}

/*
 * Reports a connecting socket as writable once the daemon has answered. libslirp then tries to
 * send, and resets the guest's connection if the daemon has refused.
 */
void sockets_after_poll(struct pollfd *entry)
{
    char verdict;

    if (!entry->revents)
        return;
    if (states[entry->fd] == TCP_CONNECTING) {
        if (read(entry->fd, &verdict, 1) != 1)
            shutdown(entry->fd, SHUT_RDWR);
        states[entry->fd] = TCP_OPEN;
        entry->revents = POLLOUT;
    } else if (states[entry->fd] == UDP_OPEN && (entry->revents & POLLHUP) &&
               recv(entry->fd, &verdict, 1, MSG_PEEK) <= 0) {
        states[entry->fd] = UDP_UNPAIRED;
        entry->revents = 0;
    }
}
