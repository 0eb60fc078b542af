/* Notes a client's file calls, and the code that it has the interpreter run, in the history. */
#pragma once

#include "api/http/request.h"

struct file_call {
    const char *operation;
    const char *path;
    const char *user; /* NULL for the sandbox's own */
    json_t *details;  /* further members of the step, which are taken; may be NULL */
};

/* Returns `result`. If that is negative, `err` says why the call has failed. */
int steps_note_file(const struct request *request, struct file_call call, int result,
                    const struct error *err);

/*
 * For a request to the code interpreter's port. The first keeps a piece of the body as the
 * request's `state`, and the second notes the code in it.
 */
void steps_keep_code(struct request *request, const void *data, size_t size);
void steps_note_code(const struct request *request);
