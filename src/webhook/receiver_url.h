/* Where a webhook's URL leads, and whether its key may go there. Any thread may call. */
#pragma once

#include "artifacts/api_keys.h"

#include <stdatomic.h>

enum { RECEIVER_URL_MAX_BYTES = 2048 };

/* Refuses all but a plain http or https URL. No error quotes the URL, which may hold a token. */
int receiver_url_check(const char *url, struct error *err);

/* How to reach a URL. */
struct receiver_route {
    bool is_proxied;
    /*
     * The addresses to try in turn, as a URL has them. It is empty only if the administrator's URL
     * is left to the proxy.
     */
    GPtrArray *addresses;
    char *proxy_addresses; /* an entry for CURLOPT_RESOLVE, or NULL */
};

void receiver_route_clear(struct receiver_route *route);

/*
 * Resolves a checked URL. A tenant's `key` gets only those addresses that its sandboxes could be
 * allowed, and ERROR_FORBIDDEN if there are none. A name that does not resolve is
 * ERROR_UNAVAILABLE. Blocks for some seconds at most, or until `*stop`, which may be NULL, is set.
 */
int receiver_url_resolve(const char *url, const struct config_network *settings,
                         const struct api_key *key, const atomic_bool *stop,
                         struct receiver_route *out, struct error *err);
