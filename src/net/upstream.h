/*
 * The host's side of a flow: name lookups, the host's own addresses, and outgoing connections,
 * either direct or through a proxy.
 */
#pragma once

#include "net/flow.h"

#include <netinet/in.h>

enum { UPSTREAM_MAX_ADDRESSES = 12 }; /* Any answer then fits a datagram of 512 bytes. */

/* Whether the address is one of the host's own. Also true if those cannot be listed. */
bool upstream_is_host(uint32_t address);

struct sockaddr_in upstream_address(struct endpoint endpoint);

/* Blocks on the host's resolver. Returns the number of addresses, or -1 if the lookup failed. */
int upstream_resolve(const char *name, uint32_t addresses[UPSTREAM_MAX_ADDRESSES]);

/* Behind a proxy, a name that the host cannot resolve gets a placeholder address. */
uint32_t upstream_placeholder(const char *name);
bool upstream_is_placeholder(uint32_t address);

/*
 * Each call blocks until connected, and sets flow->remote. A tunnel goes through the proxy to
 * flow->name, or to the address if the flow has no name.
 */
int upstream_connect(struct flow *flow, struct endpoint to, struct error *err);
int upstream_connect_proxy(struct flow *flow, struct error *err);
int upstream_tunnel(struct flow *flow, struct endpoint to, struct error *err);

/* Returns a new header line with the proxy's user and password, or "" if there is no user. */
char *upstream_proxy_authorization(const struct config_network *settings);
