#include "api/process_events.h"

#include "api/failure.h"
#include "proto/connect.h"
#include "sandbox/lifecycle.h"

#include <sys/wait.h>

enum { DEFAULT_KEEPALIVE_S = 50 };

static const char *const stream_names[STREAM_COUNT] = { "stdout", "stderr" };

struct events {
    struct command command;
    struct event_options options;
    int64_t keepalive_ms;
    uint64_t stop_at[STREAM_COUNT]; /* when not following */
    GByteArray *opening;            /* what was ready before the reply began */
    int state;                      /* STREAM_* */
};

static void events_free(void *data)
{
    struct events *events = data;

    command_clear(&events->command);
    g_byte_array_unref(events->opening);
    g_free(events);
}

/* Takes `value`. */
static void put_event(GByteArray *out, const char *name, json_t *value)
{
    AUTO_JSON *message = json_pack("{s:{s:o}}", "event", name, value);

    connect_put(out, CONNECT_MESSAGE, message);
}

static int put_end_frame(GByteArray *out, const struct error *failure)
{
    AUTO_JSON *end =
        failure ? json_pack("{s:o}", "error", failure_connect_json(failure)) : json_object();

    connect_put(out, CONNECT_END, end);
    return STREAM_END;
}

static int put_timed_out(GByteArray *out, const char *detail)
{
    struct error err;

    error_set(&err, ERROR_TIMEOUT, "the command ran past its time limit%s", detail);
    return put_end_frame(out, &err);
}

static int put_end(const struct events *events, const struct command_output *output,
                   GByteArray *out)
{
    bool exited = WIFEXITED(output->status);
    int signal = exited ? 0 : WTERMSIG(output->status);
    g_autofree char *signal_name = g_ascii_strdown(g_strsignal(signal), -1);
    AUTO_JSON *status = exited ? json_sprintf("exit status %d", WEXITSTATUS(output->status))
                               : json_sprintf("signal: %s", signal_name);

    if ((output->end & END_TIMED_OUT) && !events->options.extended)
        return put_timed_out(out, "");

    json_t *end =
        json_pack("{s:i, s:b, s:O, s:O*}", "exitCode", exited ? WEXITSTATUS(output->status) : -1,
                  "exited", exited, "status", status, "error", output->status ? status : NULL);
    if (events->options.extended)
        json_object_set_new(end, "ramet",
                            json_pack("{s:i, s:b, s:b}", "signal", signal, "timed_out",
                                      output->end & END_TIMED_OUT, "oom_killed",
                                      output->end & END_OOM_KILLED));
    put_event(out, "end", end);
    return put_end_frame(out, NULL);
}

static int put_output(const struct events *events, const struct command_output *output,
                      GByteArray *out)
{
    bool caught_up = true;

    for (int i = 0; i < STREAM_COUNT; i++) {
        const struct command_chunk *chunk = &output->chunks[i];

        if (chunk->dropped && events->options.extended)
            put_event(out, "dropped",
                      json_pack("{s:I}", stream_names[i], (json_int_t)chunk->dropped));
        if (chunk->size)
            put_event(out, "data",
                      json_pack("{s:o}", stream_names[i], json_base64(chunk->data, chunk->size)));
        caught_up = caught_up && events->command.offsets[i] >= events->stop_at[i];
    }
    if (output->end)
        return put_end(events, output, out);
    return !events->options.follow && caught_up ? put_end_frame(out, NULL) : STREAM_MORE;
}

static uint32_t read_flags(const struct events *events)
{
    return (events->options.until_exit ? 0 : READ_UNTIL_EOF) |
           (events->options.follow ? 0 : READ_NO_WAIT);
}

static int next_events(struct request *request, GByteArray *out)
{
    struct events *events = request->state;
    AUTO(command_output_clear) struct command_output output = { 0 };
    struct wait wait = wait_for_ms(events->keepalive_ms);
    struct error err;

    if (events->opening->len > 0) {
        g_byte_array_append(out, events->opening->data, events->opening->len);
        g_byte_array_set_size(events->opening, 0);
        return events->state;
    }
    if (command_overdue(&events->command))
        return put_timed_out(out, ", and the guest has not ended it");

    wait.hangup_fd = request->socket;
    if (command_read(&events->command, read_flags(events), wait, &output, &err) == 0)
        return put_output(events, &output, out);
    if (err.kind == ERROR_CANCELLED)
        return STREAM_ABORT;
    if (err.kind == ERROR_TIMEOUT) {
        put_event(out, "keepalive", json_object());
        return STREAM_MORE;
    }
    lifecycle_explain(request->host, request->sandbox, &err);
    return put_end_frame(out, &err);
}

/* A first read that does not wait, so that an unknown pid is an error and not a "start". */
static int open_attached(struct request *request, struct events *events, struct error *err)
{
    AUTO(command_output_clear) struct command_output output = { 0 };
    const struct wait wait = wait_until_hangup(request->socket);

    if (command_read(&events->command, read_flags(events) | READ_NO_WAIT, wait, &output, err) < 0)
        return -1;
    for (int i = 0; i < STREAM_COUNT; i++)
        events->stop_at[i] = output.chunks[i].total;
    events->state = put_output(events, &output, events->opening);
    return 0;
}

int process_events_reply(struct request *request, struct command *command,
                         const struct event_options *options, struct error *err)
{
    struct events *events = g_new0(struct events, 1);
    const char *interval = request_header(request, "keepalive-ping-interval");
    gint64 keepalive_s = DEFAULT_KEEPALIVE_S;

    if (interval && !g_ascii_string_to_signed(interval, 10, 1, 3600, &keepalive_s, NULL))
        keepalive_s = DEFAULT_KEEPALIVE_S;
    *events = (struct events){
        .command = *command,
        .options = *options,
        .keepalive_ms = keepalive_s * 1000,
        .opening = g_byte_array_new(),
    };
    *command = (struct command){ 0 };
    request->state = events;
    request->free_state = events_free;

    put_event(events->opening, "start", json_pack("{s:I}", "pid", (json_int_t)events->command.pid));
    if (options->start_only)
        events->state = put_end_frame(events->opening, NULL);
    else if (!events->command.started_here && open_attached(request, events, err) < 0)
        return -1;
    return reply_stream(request, CONNECT_STREAM_TYPE, next_events);
}
