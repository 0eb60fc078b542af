#include "base/closed_ranges.h"

#include "base/scope.h"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <string.h>

#define ADDRESS(a, b) ((uint32_t)(a) << 24 | (uint32_t)(b) << 16)

enum { ADDRESS_BITS = 32, IPV4_OFFSET = 12 };

DEFINE_CLEANUP(struct ifaddrs *, freeifaddrs)

static const struct closed_range ipv4_ranges[] = {
    { { ADDRESS(0, 0), 8 }, CLOSED_HOST, false },
    { { ADDRESS(127, 0), 8 }, CLOSED_HOST, true },
    { { ADDRESS(10, 0), 8 }, "a private range", false },
    { { ADDRESS(172, 16), 12 }, "a private range", false },
    { { ADDRESS(192, 168), 16 }, "a private range", false },
    { { ADDRESS(192, 0), 24 }, "a reserved range", false },
    { { ADDRESS(240, 0), 4 }, "a reserved range", false },
    { { ADDRESS(169, 254), 16 }, "a link-local range", false },
    { { ADDRESS(100, 64), 10 }, "a carrier-grade NAT range", false },
    { { ADDRESS(224, 0), 4 }, "a multicast range", false },
    /* Azure serves its virtual machines' secrets at an address that is otherwise public. */
    { { ADDRESS(168, 63) | 129 << 8 | 16, ADDRESS_BITS }, "a cloud's metadata service", false },
};

/* `start` is matched against an address's first 32 bits. The first match counts. */
static const struct {
    struct range start;
    struct closed_range closed;
} ipv6_ranges[] = {
    { { 0xfc000000, 7 }, { .what = "a private range" } },
    { { 0xfec00000, 10 }, { .what = "a private range" } },
    { { 0xfe800000, 10 }, { .what = "a link-local range" } },
    { { 0xff000000, 8 }, { .what = "a multicast range" } },
    { { 0x00000000, 8 }, { .what = "a reserved range" } },
};

bool range_contains(struct range range, uint32_t address)
{
    return range.bits == 0 || (address ^ range.first) >> (ADDRESS_BITS - range.bits) == 0;
}

const struct closed_range *closed_range_of_ipv4(uint32_t address)
{
    for (size_t i = 0; i < COUNT_OF(ipv4_ranges); i++)
        if (range_contains(ipv4_ranges[i].range, address))
            return &ipv4_ranges[i];
    return NULL;
}

/* Returns any address as IPv6. One that is, or stands for, an IPv4 address becomes ::ffff:A.B.C.D.
 */
static struct in6_addr normalise(const struct sockaddr *address)
{
    static const uint8_t nat64[IPV4_OFFSET] = { 0x00, 0x64, 0xff, 0x9b };
    struct in6_addr mapped = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

    if (address->sa_family == AF_INET) {
        mapped.s6_addr32[3] = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
        return mapped;
    }

    const struct in6_addr *given = &((const struct sockaddr_in6 *)address)->sin6_addr;
    if (IN6_IS_ADDR_LOOPBACK(given))
        mapped.s6_addr32[3] = htonl(INADDR_LOOPBACK);
    else if (memcmp(given, nat64, sizeof(nat64)) == 0)
        mapped.s6_addr32[3] = given->s6_addr32[3];
    else
        return *given;
    return mapped;
}

const struct closed_range *closed_range_of(const struct sockaddr *address)
{
    const struct in6_addr plain = normalise(address);

    if (IN6_IS_ADDR_V4MAPPED(&plain))
        return closed_range_of_ipv4(ntohl(plain.s6_addr32[3]));
    for (size_t i = 0; i < COUNT_OF(ipv6_ranges); i++)
        if (range_contains(ipv6_ranges[i].start, ntohl(plain.s6_addr32[0])))
            return &ipv6_ranges[i].closed;
    return NULL;
}

bool closed_is_own_address(const struct sockaddr *address)
{
    AUTO(freeifaddrsp) struct ifaddrs *all = NULL;
    const struct in6_addr wanted = normalise(address);

    if (getifaddrs(&all) < 0)
        return true;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (!one->ifa_addr ||
            (one->ifa_addr->sa_family != AF_INET && one->ifa_addr->sa_family != AF_INET6))
            continue;

        const struct in6_addr own = normalise(one->ifa_addr);
        if (IN6_ARE_ADDR_EQUAL(&own, &wanted))
            return true;
    }
    return false;
}
