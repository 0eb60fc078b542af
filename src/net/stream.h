/* One of a flow's sockets, with or without TLS. Only the flow's thread uses a stream. */
#pragma once

#include "base/certificate.h"

#include <glib.h>
#include <stdbool.h>

/* Set `fd`, and zero the rest. */
struct stream {
    int fd; /* Borrowed, and non-blocking. */
    SSL *tls;
    short awaited; /* Each call that can move nothing adds the poll events that it needs. */
    enum { STREAM_OPEN, STREAM_ENDED, STREAM_BROKEN } state; /* Of what is read. */
};

void stream_clear(struct stream *stream);

/*
 * Blocks for a handshake as the server `host`, with a certificate that `authority` signs. `hello`
 * is what has already been read from the socket.
 */
int stream_accept_tls(struct stream *stream, const struct certificate *authority, const char *host,
                      const GByteArray *hello, struct error *err);

/*
 * Blocks for a handshake as a client, and checks that the server is `host`. The authorities are
 * those in `ca_file`, or the system's if that is NULL.
 */
int stream_connect_tls(struct stream *stream, const char *host, const char *ca_file,
                       struct error *err);

/*
 * Neither blocks. Each returns how many bytes it has appended to `buffer` or removed from it, or -1
 * if no more will ever move.
 */
ssize_t stream_read(struct stream *stream, GByteArray *buffer, size_t most);
ssize_t stream_write(struct stream *stream, GByteArray *buffer);

/* Tells the peer that nothing more will be written. */
void stream_finish(struct stream *stream);
