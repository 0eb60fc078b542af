/* The host's side: its resolver, its own addresses, and connections out, direct or by a proxy. */
#pragma once

#include "net/flow.h"

#include <netinet/in.h>

enum { UPSTREAM_MAX_ADDRESSES = 12 }; /* so that any answer fits a datagram of 512 bytes */

/* Also true if that cannot be told. */
bool upstream_is_host(uint32_t address);

struct sockaddr_in upstream_address(struct endpoint endpoint);

/* Asks the host's resolver. Returns how many it found, or -1 if it could not say. */
int upstream_resolve(const char *name, uint32_t addresses[UPSTREAM_MAX_ADDRESSES]);

/* Behind a proxy, a name that the host cannot resolve gets an address that stands for it. */
uint32_t upstream_stand_in(const char *name);
bool upstream_is_stand_in(uint32_t address);

/* Each sets flow->remote. A tunnel goes to flow->name, or without one to the address. */
int upstream_connect(struct flow *flow, struct endpoint to, struct error *err);
int upstream_connect_proxy(struct flow *flow, struct error *err);
int upstream_tunnel(struct flow *flow, struct endpoint to, struct error *err);

/* A header line with the proxy's user and password, or an empty text. */
char *upstream_proxy_authorization(const struct config_network *settings);
