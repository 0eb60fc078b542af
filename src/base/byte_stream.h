/* A byte stream over a socket, plain or in TLS, and the joining of two. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

struct byte_stream {
    int fd;
    void *state;

    /* These never wait. They return the bytes moved, 0 if they would block, or -1 at the end. */
    ssize_t (*send)(const struct byte_stream *byte_stream, const void *data, size_t size);
    ssize_t (*receive)(const struct byte_stream *byte_stream, void *data, size_t size);
};

struct byte_stream byte_stream_plain(int fd);

/* Appends what has come, and returns as `receive` does. */
ssize_t byte_stream_read(const struct byte_stream *byte_stream, GByteArray *out);

/* Whether the other host's kernel has acknowledged nothing for CONDUIT_SILENCE_MS. */
bool byte_stream_has_fallen_silent(const struct byte_stream *byte_stream);
enum { CONDUIT_SILENCE_MS = 10 * 1000 };

/*
 * Sends `first` to the client, then joins the two until the server has ended or the client has
 * gone. A client that has only finished sending still gets the answer.
 */
void byte_stream_join(struct byte_stream client, struct byte_stream server, GByteArray *first);
