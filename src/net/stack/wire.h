/*
 * The protocol between the daemon and a network process, which has no network of its own. For each
 * socket that libslirp wants, the process makes a pair of Unix sockets and sends one end to the
 * daemon with a `struct wire_request`. The daemon decides what to connect that end to. Both sides
 * come from one binary, so the protocol has no version.
 */
#pragma once

#include <stdint.h>

enum { WIRE_FD_PROGRAM = 3, WIRE_FD_CONTROL, WIRE_FD_FRAMES, WIRE_FD_COUNT };

/* An address and a port in host order. On a UDP pair, an endpoint precedes each datagram. */
struct endpoint {
    uint32_t address;
    uint16_t port;
    uint16_t unused;
};

struct wire_request {
    enum { WIRE_TCP, WIRE_UDP } kind;
    struct endpoint to; /* Only for TCP. */
};

/* The daemon's first byte on a TCP pair. To refuse the connection, the daemon closes the pair. */
#define WIRE_CONNECTED "+"
