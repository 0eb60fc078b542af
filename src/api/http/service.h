/* What all of a daemon's listeners share. */
#pragma once

#include "api/http/key_conns.h"
#include "sandbox/supervisor.h"

struct service {
    struct supervisor *supervisor;
    struct cluster *cluster;         /* NULL on a host of its own */
    const struct route *routes;      /* see request_match */
    const struct route *peer_routes; /* which only other nodes may call */
    struct endpoints *endpoints;
    struct metrics *metrics;
    struct idempotency *idempotency;
    struct builds *builds;
    struct key_conns key_conns;
    uint8_t ticket_key[BLAKE3_KEY_LEN];
    int stop; /* an eventfd, written when a client asks the daemon to end */
    atomic_int connections;
    atomic_int streams; /* replies that are being sent as they come */
};
