/* A byte stream over a socket, plain or in TLS, and a relay between two such streams. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

struct byte_stream {
    int fd;
    void *state;

    /*
     * Neither blocks. Each returns the bytes moved, 0 if it would block, or -1 at the end or on
     * error.
     */
    ssize_t (*send)(const struct byte_stream *byte_stream, const void *data, size_t size);
    ssize_t (*receive)(const struct byte_stream *byte_stream, void *data, size_t size);
};

/* Returns a stream without TLS. It borrows `fd`. */
struct byte_stream byte_stream_plain(int fd);

/* Appends the bytes that have arrived to `out`, without blocking. Returns as `receive` does. */
ssize_t byte_stream_read(const struct byte_stream *byte_stream, GByteArray *out);

/* Whether TCP is retrying, and the peer has acknowledged nothing for BYTE_STREAM_SILENCE_MS. */
bool byte_stream_has_fallen_silent(const struct byte_stream *byte_stream);
enum { BYTE_STREAM_SILENCE_MS = 10 * 1000 };

/*
 * Sends `first` to the client, and then relays both ways, with `first` as a buffer. Blocks until
 * the server has closed or fallen silent, or the client has gone. A client that has only finished
 * sending still gets the answer.
 */
void byte_stream_join(struct byte_stream client, struct byte_stream server, GByteArray *first);
