/*
 * Between the daemon and a network process, which has no network of its own. For each socket that
 * libslirp wants, the process makes a pair of Unix sockets and sends one end to the daemon, with a
 * `struct wire_request`. The daemon decides what is behind it. Both come from one binary.
 */
#pragma once

#include <stdint.h>

enum { WIRE_FD_PROGRAM = 3, WIRE_FD_CONTROL, WIRE_FD_FRAMES, WIRE_FD_COUNT };

/* In host order. On a UDP pair, one precedes each datagram. */
struct endpoint {
    uint32_t address;
    uint16_t port;
    uint16_t unused;
};

struct wire_request {
    enum { WIRE_TCP, WIRE_UDP } kind;
    struct endpoint to; /* for TCP */
};

/* The daemon's first byte on a TCP pair. It refuses by closing. */
#define WIRE_CONNECTED "+"
