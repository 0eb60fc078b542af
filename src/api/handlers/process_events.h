/* A command's output and end, as the event stream of E2B's Start and Connect calls. */
#pragma once

#include "agent/command.h"
#include "api/http/request.h"

struct event_options {
    bool extended;   /* the client knows ramet's own events and fields */
    bool until_exit; /* end with the command, not with the last of its descendants' pipes */
    bool follow;     /* otherwise stop after what the command has written so far */
    bool start_only;
    int64_t step; /* in the history, if this request has started the command; or 0 */
};

/* Takes over `command`, and answers the request. Fails if there is no such command. */
int process_events_reply(struct request *request, struct command *command,
                         const struct event_options *options, struct error *err);
