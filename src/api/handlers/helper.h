/* A helper is a program of the agent's that works on files in the guest for one request. */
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
    size_t used;        /* the bytes of `output` that frames have been taken from */
    uint64_t written;   /* the bytes of all input so far */
    bool takes_input;
    bool refused; /* the helper has stopped reading; its exit says why */
};

/* Returns a zeroed helper that the request owns as its `state`. */
struct helper *helper_of(struct request *request);

/* Starts a helper. `flags` are further START_* flags. A `user` of NULL is the sandbox's user. */
int helper_start(struct helper *helper, const struct request *request, const char *const *argv,
                 const char *user, uint32_t flags, struct error *err);

/* Attaches to a helper that an earlier request left running, to read on from `offset`. */
void helper_attach(struct helper *helper, const struct request *request, uint32_t pid,
                   uint64_t offset);

/*
 * Frees the helper's buffers, and ends the helper if it still runs. A helper that takes input gets
 * the end of its input instead of a kill, so that it can clean up.
 */
void helper_clear(struct helper *helper);

int helper_write(struct helper *helper, const void *data, size_t size, struct error *err);
int helper_end_input(struct helper *helper, struct error *err);

/* Ends a helper's input without what is still unsent, and waits until the helper has cleaned up. */
void helper_abort(struct helper *helper);

/* Reads more into `output`, and fails if the helper has failed. `flags` are READ_*. */
int helper_read(struct helper *helper, uint32_t flags, struct wait wait, struct error *err);

/* Returns 1 with the next frame in `output`, valid until the next call, or 0 if there is none. */
int helper_take_frame(struct helper *helper, struct frame *frame, struct error *err);

/* As helper_take_frame, but waits for more output. Returns 0 when the helper has ended. */
int helper_next_frame(struct helper *helper, struct wait wait, struct frame *frame,
                      struct error *err);

/* A callback for reply_stream that sends the rest of the output of the request's helper. */
int helper_stream(struct request *request, GByteArray *out);
