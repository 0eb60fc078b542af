/*
 * The lingering close of RFC 9112, 9.6. If a socket is closed while its client still sends, the
 * client gets a reset or a broken pipe, and most clients then never read the reply that says what
 * was wrong. So the rest of the request is read and thrown away first. Any thread may call.
 */
#pragma once

#include <glib.h>
#include <stdatomic.h>
#include <stdbool.h>

/* One server's lingering sockets. Start it zeroed. */
struct lingerers {
    GMutex lock;
    GCond changed;
    GQueue sockets;
    atomic_bool closing;
};

/*
 * Keeps a copy of `socket` open, on a thread of its own, until the client closes or falls silent.
 * A client that is not `trusted` gets only a limited time in all. Does not block.
 */
void linger_begin(struct lingerers *all, int socket, bool trusted);

/* Ends all lingering, and waits for the threads. */
void linger_close(struct lingerers *all);
