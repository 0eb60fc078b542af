/*
 * Ends a guest's TLS in the daemon, for the hosts that its brokers and its header rules name, so
 * that a secret can be added to each request. The name in the TLS hello alone decides where the
 * requests go: the daemon looks that name up itself, and checks the server's certificate for it.
 */
#pragma once

#include "net/flow.h"

/* Whether the guest trusts the authority and has a broker at this normalised host name. */
bool intercept_has_broker(struct network *network, const char *host);

enum intercept_chance {
    INTERCEPT_NEVER,
    INTERCEPT_MAYBE,  /* The port is that of such a host. */
    INTERCEPT_LIKELY, /* So is the address that the guest has dialled. */
};

enum intercept_chance intercept_chance(struct flow *flow);

/*
 * Appends the guest's first bytes to `first`, unless the remote socket speaks sooner. If they are a
 * hello for such a host, serves the connection to its end and returns true.
 */
bool intercept_serve(struct flow *flow, GByteArray *first);
