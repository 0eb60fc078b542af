/* One of the agent's helpers, at work for a request. */
#pragma once

#include "agent/command.h"
#include "api/http/request.h"

/* Start it zeroed. */
struct helper {
    const struct request *request;
    struct command command;
    GString *errors;
    GByteArray *input;  /* not yet sent */
    GByteArray *output; /* read, and not yet used */
    size_t used;        /* of that, by the last frame */
    bool takes_input;
    bool refused; /* it has stopped reading; its exit says why */
};

/* A zeroed one that the request owns, as its `state`. */
struct helper *helper_of(struct request *request);

/* `flags` are more START_*. `user` NULL is the sandbox's. */
int helper_start(struct helper *helper, const struct request *request, const char *const *argv,
                 const char *user, uint32_t flags, struct error *err);

/* Reads on from one that an earlier request left running. */
void helper_attach(struct helper *helper, const struct request *request, uint32_t pid,
                   uint64_t offset);

/* Ends one that has not ended, after the end of its input if it takes any, so that it can clean up.
 */
void helper_clear(struct helper *helper);

int helper_write(struct helper *helper, const void *data, size_t size, struct error *err);
int helper_end_input(struct helper *helper, struct error *err);

/* Adds to `output`, and fails if the helper has. `flags` are READ_*. */
int helper_read(struct helper *helper, uint32_t flags, struct wait wait, struct error *err);

/* Returns 1 with a frame from what has been read, which lasts until the next call, or else 0. */
int helper_take_frame(struct helper *helper, struct frame *frame, struct error *err);

/* Likewise, but reads as need be. Returns 0 at the helper's end. */
int helper_next_frame(struct helper *helper, struct wait wait, struct frame *frame,
                      struct error *err);

/* For reply_stream: the rest of the output of the request's helper, as it is. */
int helper_stream(struct request *request, GByteArray *out);
