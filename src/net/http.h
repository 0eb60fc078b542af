/*
 * HTTP/1 heads and bodies from a guest. Whatever two parsers could read in two ways is refused,
 * since a check here is worth nothing if the next one sees another request.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { HTTP_HEAD_MAX_BYTES = 64 * 1024, HTTP_MAX_HEADERS = 128 };

/* Start it zeroed. */
struct http_head {
    char *storage;
    const char *words[3]; /* method, target, version; or version, status, reason */
    struct http_header {
        const char *name;
        const char *value;
    } headers[HTTP_MAX_HEADERS];
    int count;
};

/* Returns its size, 0 if more is needed, or -1. */
ssize_t http_parse_head(const uint8_t *data, size_t size, struct http_head *head);
void http_head_clear(struct http_head *head);

/* Whether it is a request of HTTP/1.0 or 1.1 for a path. */
bool http_is_plain_request(const struct http_head *head);

/* The value of a header that is there exactly once, or NULL. */
const char *http_header(const struct http_head *head, const char *name);

bool http_is_token(const char *text);

/* True for a header that belongs to one connection or frames its body, and so is never passed on.
 */
bool http_is_hop_header(const char *name);

struct http_body {
    enum {
        BODY_DONE,
        BODY_COUNTED,
        BODY_UNTIL_CLOSE,
        BODY_CHUNK_SIZE,
        BODY_CHUNK,
        BODY_CHUNK_END,
        BODY_TRAILER
    } state;
    uint64_t left;
};

/* False if the head is unclear about its body. */
bool http_body_begin(struct http_body *body, const struct http_head *head, bool is_request);

/* Returns the size of the next piece, 0 if more is needed, or -1. A piece is content or framing. */
ssize_t http_body_next(struct http_body *body, const uint8_t *data, size_t size);

/* Takes content out of `input`. Returns its size, 0 at the end or if more is needed, or -1. */
ssize_t http_body_read(struct http_body *body, GByteArray *input, void *out, size_t capacity);

/* A whole response with a line of text. */
char *http_plain_response(int status, const char *content_type, const char *text);
