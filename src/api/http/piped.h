/* Runs work that needs a descriptor on its own thread, joined to a request's body or reply. */
#pragma once

#include "api/http/request.h"

/* Returns a result, or NULL. Of the request, it may only read `artifacts` and `parameter`. */
typedef json_t *piped_work(const struct request *request, const json_t *data, int fd,
                           struct error *err);

/*
 * Answers with what `work` writes. A failure before the first byte becomes an error reply, and a
 * later failure cuts the reply short. Takes `data`, which may be NULL.
 */
int piped_reply(struct request *request, const char *content_type, piped_work *work, json_t *data,
                struct error *err);

/* For a route's `receive`: `work` reads the body. Takes `data`. */
int piped_start(struct request *request, piped_work *work, json_t *data, struct error *err);
void piped_feed(struct request *request, const void *bytes, size_t size);

/* For the route's `handle`: ends the body, and returns the work's result. */
json_t *piped_finish(struct request *request, struct error *err);
