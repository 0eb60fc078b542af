#include "guest/agent/network.h"

#include "base/io.h"
#include "base/scope.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

#define NETWORK_INTERFACE "eth0"

enum { BLOCK_BYTES = 64 * 1024 };

static struct sockaddr address_of(uint32_t address)
{
    const union {
        struct sockaddr_in inet;
        struct sockaddr any;
    } both = { .inet = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(address) } };

    return both.any;
}

#define SET(fd, call, ...) \
    ioctl(fd, call, &(struct ifreq){ .ifr_name = NETWORK_INTERFACE, __VA_ARGS__ })

int network_prepare(struct error *err)
{
    AUTO(closep) int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct rtentry route = { .rt_dst = address_of(0),
                             .rt_genmask = address_of(0),
                             .rt_gateway = address_of(NET_GATEWAY),
                             .rt_flags = RTF_UP | RTF_GATEWAY };

    if (fd < 0 ||
        ioctl(fd, SIOCSIFFLAGS,
              &(struct ifreq){ .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK }) < 0)
        return error_sys(err, errno, "bring up the loopback interface");
    if (!if_nametoindex(NETWORK_INTERFACE))
        return 0;

    /*
     * Without IPv6 an idle guest sends nothing. Without checksum offload a tap device carries whole
     * frames with their checksums.
     */
    io_write_text(AT_FDCWD, "/proc/sys/net/ipv6/conf/" NETWORK_INTERFACE "/disable_ipv6", "1");
    SET(fd, SIOCETHTOOL, .ifr_data = (void *)&(struct ethtool_value){ ETHTOOL_STXCSUM, 0 });
    if (SET(fd, SIOCSIFMTU, .ifr_mtu = NET_MTU) < 0 ||
        SET(fd, SIOCSIFADDR, .ifr_addr = address_of(NET_GUEST)) < 0 ||
        SET(fd, SIOCSIFNETMASK, .ifr_addr = address_of(NET_MASK)) < 0 ||
        SET(fd, SIOCSIFFLAGS, .ifr_flags = IFF_UP) < 0 || ioctl(fd, SIOCADDRT, &route) < 0)
        return error_sys(err, errno, "bring up " NETWORK_INTERFACE);
    return 1;
}

static int connect_to(const void *address, socklen_t size)
{
    AUTO(closep)
    int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    return fd < 0 || connect(fd, address, size) < 0 ? -1 : take_fd(&fd);
}

/* Relays until the server has closed, or the host has stopped reading. */
static void relay(int server)
{
    static char inward[BLOCK_BYTES];
    static char outward[BLOCK_BYTES];
    ssize_t pending = 0;

    for (int input = STDIN_FILENO;;) {
        struct pollfd fds[] = { { pending ? -1 : input, POLLIN, 0 },
                                { server, POLLIN | (pending ? POLLOUT : 0), 0 },
                                { STDOUT_FILENO, 0, 0 } };

        if (poll(fds, COUNT_OF(fds), -1) < 0 || fds[2].revents)
            return;
        if (fds[0].revents && (pending = read(input, inward, sizeof(inward))) <= 0) {
            shutdown(server, SHUT_WR);
            input = -1;
            pending = 0;
        }

        ssize_t count =
            pending ? send(server, inward, (size_t)pending, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
        if (count < 0)
            count = errno == EAGAIN ? 0 : pending;
        memmove(inward, inward + count, (size_t)(pending -= count));
        if ((fds[1].revents & ~POLLOUT) &&
            ((count = read(server, outward, sizeof(outward))) <= 0 ||
             io_write_all(STDOUT_FILENO, outward, (size_t)count) < 0))
            return;
    }
}

int network_bridge(const char *port, struct error *err)
{
    in_port_t number = htons((uint16_t)strtoul(port, NULL, 10));
    const struct sockaddr_in four = { AF_INET, number, { htonl(INADDR_LOOPBACK) }, { 0 } };
    const struct sockaddr_in6 six = { AF_INET6, number, 0, IN6ADDR_LOOPBACK_INIT, 0 };
    AUTO(closep) int server = connect_to(&four, sizeof(four));

    if (server < 0 && (server = connect_to(&six, sizeof(six))) < 0)
        return error_set(err, ERROR_NOT_FOUND, "nothing listens on %s", port);
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if (io_write_all(STDOUT_FILENO, "+", 1) == 0)
        relay(server);
    return 0;
}
