/*
 * Parses HTTP/1 heads and bodies from a guest, and the replies that the CLI gets. Anything that two
 * parsers could read differently is refused, since a check here is worthless if the next parser
 * sees a different request.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { HTTP_HEAD_MAX_BYTES = 64 * 1024, HTTP_MAX_HEADERS = 128 };

/* Initialize with zeros, and release with http_head_clear. */
struct http_head {
    char *storage;
    const char *words[3]; /* Method, target and version; or version, status and reason. */
    struct http_header {
        const char *name;
        const char *value;
    } headers[HTTP_MAX_HEADERS];
    int count;
};

/* Returns the size of the head, 0 if more data is needed, or -1 if the head is malformed. */
ssize_t http_parse_head(const uint8_t *data, size_t size, struct http_head *head);
void http_head_clear(struct http_head *head);

/* Whether the head is an HTTP/1.0 or HTTP/1.1 request for a path, other than CONNECT. */
bool http_is_plain_request(const struct http_head *head);

/* Returns the value of a header that occurs exactly once, and otherwise NULL. */
const char *http_header(const struct http_head *head, const char *name);

/* Whether that value is `value`, in any case. */
bool http_has_value(const struct http_head *head, const char *name, const char *value);

/* Removes each further header of this name that has the first one's value. */
void http_drop_repeats(struct http_head *head, const char *name);

bool http_is_token(const char *text);

/* Whether a text has no control character other than a tab. */
bool http_is_one_line(const char *text, size_t size);

/* Whether a header belongs to a single connection or frames the body, and so is not passed on. */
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
    bool is_response; /* Its chunks may have extensions, which are dropped. */
};

/* Prepares to read the body that follows `head`. Returns false if the framing is ambiguous. */
bool http_body_begin(struct http_body *body, const struct http_head *head, bool is_request);

/* Whether the next piece of the body is content, and not framing. */
bool http_body_is_in_content(const struct http_body *body);

/*
 * Returns the size of the next piece of `data`, which is either content or framing. Returns 0 if
 * more data is needed or the body has ended, and -1 if the body is malformed.
 */
ssize_t http_body_next(struct http_body *body, const uint8_t *data, size_t size);

/*
 * Moves content from `input` to `out`, and drops the framing. Returns the content's size, 0 if more
 * data is needed or the body has ended, or -1 if the body is malformed.
 */
ssize_t http_body_read(struct http_body *body, GByteArray *input, void *out, size_t capacity);

/* Returns the whole size of the WebSocket frame that starts at `data`, or 0 if more is needed. */
uint64_t http_websocket_frame_size(const uint8_t *data, size_t size);

/* Returns a complete response whose body is `text` and a newline. The caller frees it. */
char *http_plain_response(int status, const char *content_type, const char *text);
