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
#include <sys/ioctl.h>

#define NETWORK_INTERFACE "eth0"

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
