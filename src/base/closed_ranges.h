/* The ranges of addresses to which neither a guest nor a registry may lead the host by default. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#define CLOSED_HOST "the host itself"

/* IPv4, in the host's byte order. */
struct range {
    uint32_t first;
    int bits;
};

bool range_contains(struct range range, uint32_t address);

struct closed_range {
    struct range range; /* All zeros for a range of IPv6. */
    const char *what;
    bool is_loopback;
};

/*
 * Each returns the range that has the address, or NULL. The same range is the same pointer. An IPv6
 * address that stands for an IPv4 address is in that one's range, and ::1 is in 127.0.0.0/8.
 */
const struct closed_range *closed_range_of_ipv4(uint32_t address);
const struct closed_range *closed_range_of(const struct sockaddr *address);

/* Whether an interface of the host has the address. Also true if those cannot be listed. */
bool closed_is_own_address(const struct sockaddr *address);
