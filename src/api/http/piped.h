/* Work that wants a descriptor, on a thread of its own, joined to a request's body or reply. */
#pragma once

#include "api/http/request.h"

/* Returns its result, or NULL. It may read the request's host, parameter and `data`. */
typedef json_t *piped_work(const struct request *request, const json_t *data, int fd,
                           struct error *err);

/* The reply is what `work` writes. A failure before its first byte is an error; a later one cuts
 * it. */
int piped_reply(struct request *request, const char *content_type, piped_work *work,
                struct error *err);

/* For a route's `receive`: `work` reads the body. Takes `data`. */
int piped_start(struct request *request, piped_work *work, json_t *data, struct error *err);
void piped_feed(struct request *request, const void *bytes, size_t size);

/* For its `handle`: ends the body, and returns the work's result. */
json_t *piped_finish(struct request *request, struct error *err);
