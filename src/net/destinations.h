/*
 * Where one TCP connection of a guest leads, as far as is known. A policy that replaces the one
 * which allowed the connection is judged against this. Plain data, without a lock of its own.
 */
#pragma once

#include "net/names.h"

enum { DESTINATIONS_MAX_NAMES = 8 };

/* A host that the guest has named on the connection, by TLS or by HTTP, or that a proxy was told.
 */
struct named_host {
    char name[POLICY_NAME_BYTES]; /* Empty if the guest gave an address in place of a name. */
    enum {
        HOST_AT_DIALLED_ADDRESS,
        HOST_RESOLVED_HERE, /* The daemon looked the name up, and accepted `address`. */
        HOST_RESOLVED_BY_PROXY,
    } place;
    uint32_t address;
    bool is_host; /* `address` is one of the host's own. */
};

struct destinations {
    struct endpoint dialled;
    bool dialled_is_host;
    bool connected_at_once; /* The connection was made before the guest had named a host on it. */
    bool unseen;            /* The guest can name hosts on the connection that nobody checks. */
    size_t count;           /* May pass the size of `named`, and the rest are then forgotten. */
    struct named_host named[DESTINATIONS_MAX_NAMES];
};

void destinations_add(struct destinations *destinations, const struct named_host *host);

/* Whether `policy` would have allowed all of them. What is not known counts as not allowed. */
bool destinations_allowed(const struct destinations *destinations, const struct policy *policy,
                          struct names *names);
