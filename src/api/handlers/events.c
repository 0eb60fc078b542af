/* GET /ramet/v1/events: a line of JSON for each event. */
#include "api/handlers/handlers.h"

struct follower {
    struct events *events;
    int64_t seen;
    bool follow;
};

static int next_events(struct request *request, GByteArray *out)
{
    struct follower *follower = request->state;
    struct wait wait = follower->follow ? wait_until_hangup(request->socket) : wait_for_ms(0);
    struct error err;
    AUTO_JSON *events = events_after(follower->events, &follower->seen, wait, &err);

    for (size_t i = 0; i < json_array_size(events); i++) {
        AUTO_JSON *event = request_plain_names(request, json_incref(json_array_get(events, i)));

        json_append_line(out, event);
    }
    if (!follower->follow)
        return STREAM_END;
    return events ? STREAM_MORE : STREAM_ABORT;
}

int handle_events(struct request *request, struct error *err)
{
    struct follower *follower = request->state = g_new0(struct follower, 1);
    struct events *events = follower->events =
        events_of(request->artifacts->events, request_tenant(request));
    int64_t latest = follower->seen = events_latest(events);

    request->free_state = g_free;
    follower->follow = strcmp(request_query(request, "follow", "true"), "false") != 0;
    if (request_query_int(request, "since", 0, INT64_MAX, &follower->seen, err) < 0)
        return -1;
    if (follower->seen > latest)
        return error_set(err, ERROR_INVALID, "the latest event is number %ld", latest);
    return reply_stream(request, "application/x-ndjson", next_events);
}
