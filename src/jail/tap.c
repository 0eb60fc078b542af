#include "jail/tap.h"

#include "base/io.h"
#include "base/scope.h"
#include "proto/protocol.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <sys/ioctl.h>

enum { RECEIVE_BUFFER_BYTES = 4 << 20 };

int tap_create(int number)
{
    AUTO(closep) int tun = open(TAP_DEVICE, O_RDWR | O_CLOEXEC);
    struct ifreq tap = { .ifr_name = TAP_NAME, .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };

    if (tun < 0)
        return -1;
    /* With IPv6 on, the namespace's own stack would send discovery packets to the guest. */
    io_write_text(AT_FDCWD, "/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");

    AUTO(closep) int frames = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (frames < 0 || ioctl(tun, TUNSETIFF, &tap) < 0 ||
        ioctl(tun, TUNSETOWNER, (unsigned long)geteuid()) < 0 ||
        ioctl(tun, TUNSETPERSIST, 1UL) < 0 ||
        ioctl(frames, SIOCSIFMTU, &(struct ifreq){ .ifr_name = TAP_NAME, .ifr_mtu = NET_MTU }) <
            0 ||
        ioctl(frames, SIOCSIFFLAGS, &(struct ifreq){ .ifr_name = TAP_NAME, .ifr_flags = IFF_UP }) <
            0 ||
        ioctl(frames, SIOCGIFINDEX, &tap) < 0)
        return -1;

    const struct sockaddr_ll address = { .sll_family = AF_PACKET,
                                         .sll_protocol = htons(ETH_P_ALL),
                                         .sll_ifindex = tap.ifr_ifindex };
    if (setsockopt(frames, SOL_PACKET, PACKET_IGNORE_OUTGOING, &(int){ 1 }, sizeof(int)) < 0 ||
        setsockopt(frames, SOL_SOCKET, SO_RCVBUF, &(int){ RECEIVE_BUFFER_BYTES }, sizeof(int)) <
            0 ||
        bind(frames, (const struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return dup2(frames, number);
}
