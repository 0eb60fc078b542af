/* One sandbox's network process, which runs libslirp between the guest and the daemon. */
#include "base/scope.h"
#include "net/stack/frames.h"
#include "net/stack/sockets.h"
#include "net/stack/wire.h"

#include <fcntl.h>
#include <libslirp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>

enum { SLOT_CONTROL, SLOT_FRAMES, SLOT_SOCKETS };
enum { MEMORY_MAX_BYTES = 512 << 20, FRAMES_PER_TURN = 64 };

static const int event_names[][2] = {
    { SLIRP_POLL_IN, POLLIN },
    { SLIRP_POLL_OUT, POLLOUT },
    { SLIRP_POLL_ERR, POLLERR },
    { SLIRP_POLL_HUP, POLLHUP },
};

static Slirp *slirp;
static bool is_stream;
static struct frames_stream incoming;
static struct pollfd polled[SLOT_SOCKETS + SOCKETS_MAX];
static int polled_count;

/* A write to a stream blocks while the guest does not read, which slows the remote senders. */
static ssize_t send_frame(const void *frame, size_t size, void *unused)
{
    uint32_t length = htonl((uint32_t)size);
    const struct iovec parts[] = { { &length, sizeof(length) }, { (void *)frame, size } };

    (void)unused;
    if (!is_stream)
        return write(WIRE_FD_FRAMES, frame, size);
    if (writev(WIRE_FD_FRAMES, parts, COUNT_OF(parts)) != (ssize_t)(sizeof(length) + size))
        exit(1);
    return (ssize_t)size;
}

static void deliver(const uint8_t *frame, size_t size)
{
    slirp_input(slirp, frame, (int)size);
}

static void receive_frames(void)
{
    for (int i = 0; i < FRAMES_PER_TURN; i++) {
        ssize_t count = recv(WIRE_FD_FRAMES, incoming.bytes + incoming.size,
                             sizeof(incoming.bytes) - incoming.size, MSG_DONTWAIT);

        if (count < 0 && errno == EAGAIN)
            return;
        if (count <= 0)
            exit(0);
        if (is_stream) {
            incoming.size += (size_t)count;
            frames_split(&incoming, deliver);
        } else if (frames_wanted(incoming.bytes, (size_t)count)) {
            deliver(incoming.bytes, (size_t)count);
        }
    }
}

static int translate(int events, int from)
{
    int result = 0;

    for (size_t i = 0; i < COUNT_OF(event_names); i++)
        result |= events & event_names[i][from] ? event_names[i][!from] : 0;
    return result;
}

static int add_poll(int fd, int events, void *unused)
{
    (void)unused;
    polled[polled_count] = (struct pollfd){ .fd = fd, .events = (short)translate(events, 0) };
    sockets_before_poll(&polled[polled_count]);
    if (!polled[polled_count].events)
        polled[polled_count].fd = -1;
    return polled_count++;
}

/*
 * libslirp does not read a socket while its buffer is full. A hangup is hidden until then, or
 * libslirp would drop the unread data.
 */
static int get_events(int index, void *unused)
{
    (void)unused;
    sockets_after_poll(&polled[index]);
    return translate(polled[index].revents & (polled[index].events & POLLIN ? ~0 : POLLOUT), 1);
}

static int64_t now_ns(void *unused)
{
    struct timespec now;

    (void)unused;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void ignore_text(const char *text, void *unused)
{
    (void)text;
    (void)unused;
}

static void ignore_fd(int fd, void *unused)
{
    (void)fd;
    (void)unused;
}

static void ignore(void *unused)
{
    (void)unused;
}

static void turn(void)
{
    uint32_t timeout_ms = UINT32_MAX;

    polled[SLOT_CONTROL] = (struct pollfd){ .fd = WIRE_FD_CONTROL };
    polled[SLOT_FRAMES] = (struct pollfd){ .fd = WIRE_FD_FRAMES, .events = POLLIN };
    polled_count = SLOT_SOCKETS;
    slirp_pollfds_fill(slirp, &timeout_ms, add_poll, NULL);

    /* libslirp asks for a whole second when none of its timers runs. */
    int result = poll(polled, (nfds_t)polled_count, timeout_ms < 1000 ? (int)timeout_ms : -1);
    if (polled[SLOT_CONTROL].revents)
        exit(0);
    slirp_pollfds_poll(slirp, result < 0, get_events, NULL);
    if (polled[SLOT_FRAMES].revents)
        receive_frames();
}

int main(void)
{
    /* libslirp needs timer callbacks only for IPv6. */
    static const SlirpCb callbacks = { .send_packet = send_frame,
                                       .guest_error = ignore_text,
                                       .clock_get_ns = now_ns,
                                       .register_poll_fd = ignore_fd,
                                       .unregister_poll_fd = ignore_fd,
                                       .notify = ignore };
    const SlirpConfig config = {
        .version = 4,
        .in_enabled = true,
        .vnetwork.s_addr = htonl(NET_GATEWAY & NET_MASK),
        .vnetmask.s_addr = htonl(NET_MASK),
        .vhost.s_addr = htonl(NET_GATEWAY),
        .vnameserver.s_addr = htonl(NET_GUEST + 1),
        .if_mtu = NET_MTU,
        .if_mru = NET_MTU,
        .disable_dns = true,
        .disable_dhcp = true,
    };
    int type = 0;

    prctl(PR_SET_NAME, "ramet-net");
    signal(SIGPIPE, SIG_IGN);
    if (getsockopt(WIRE_FD_FRAMES, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) < 0 ||
        setrlimit(RLIMIT_DATA, &(struct rlimit){ MEMORY_MAX_BYTES, MEMORY_MAX_BYTES }) < 0 ||
        fcntl(WIRE_FD_FRAMES, F_SETFL, 0) < 0 || !(slirp = slirp_new(&config, &callbacks, NULL)))
        return 1;
    is_stream = type == SOCK_STREAM;
    for (;;)
        turn();
}
