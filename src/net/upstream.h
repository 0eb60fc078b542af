/*
 * The host's side of a flow: name lookups, the host's own addresses, and outgoing connections,
 * either direct or through a proxy.
 */
#pragma once

#include "net/flow.h"

#include <netdb.h>
#include <netinet/in.h>

enum { UPSTREAM_MAX_ADDRESSES = 12 }; /* Any answer then fits a datagram of 512 bytes. */

/* Whether the address is one of the host's own. Also true if those cannot be listed. */
bool upstream_is_host(uint32_t address);

struct sockaddr_in upstream_address(struct endpoint endpoint);

/* Blocks on the host's resolver. Returns the number of addresses, or -1 if the lookup failed. */
int upstream_resolve(const char *name, uint32_t addresses[UPSTREAM_MAX_ADDRESSES]);

/*
 * Resolves host->name, and notes the first address that the policy allows. Returns NULL, or the
 * reason why there is none. A name that does not resolve is noted as left to the proxy. A name that
 * the policy forbids is not looked up, since the query itself could carry data out.
 */
const char *upstream_find(const struct policy *policy, uint16_t port, struct named_host *host);

/* Behind a proxy, a name that the host cannot resolve gets a placeholder address. */
uint32_t upstream_placeholder(const char *name);
bool upstream_is_placeholder(uint32_t address);

/*
 * Each call blocks until connected, and sets flow->remote. None asks the policy. `host` is a name
 * or an address, and a tunnel goes to it through the proxy.
 */
int upstream_connect(struct flow *flow, struct endpoint to, struct error *err);
int upstream_connect_proxy(struct flow *flow, struct error *err);
int upstream_connect_name(struct flow *flow, const char *host, int port, struct error *err);
int upstream_tunnel(struct flow *flow, const char *host, int port, struct error *err);

/* Connects to the first of these addresses that answers, by RFC 8305's "Happy Eyeballs". */
int upstream_connect_any(struct flow *flow, const struct addrinfo *addresses, struct error *err);

/* Returns a new HOST:PORT as HTTP writes it, without the port if that is the default. */
char *upstream_authority(const char *host, int port, int default_port);

/* Returns a new header line with the proxy's user and password, or "" if there is no user. */
char *upstream_proxy_authorization(const struct config_network *settings);
