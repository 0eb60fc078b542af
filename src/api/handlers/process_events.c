#include "api/handlers/process_events.h"

#include "api/http/failure.h"
#include "history/commands.h"
#include "proto/connect.h"
#include "sandbox/lifecycle.h"

#include <sys/wait.h>

static const char *const stream_names[STREAM_COUNT] = { "stdout", "stderr" };

struct follower {
    struct command command;
    struct event_options options;
    uint64_t stop_at[STREAM_COUNT]; /* when not following */
    GByteArray *opening;            /* what was ready before the reply began */
    int state;                      /* STREAM_* */
    struct sandbox *sandbox;
    struct tails tails; /* for the history */
};

static void follower_free(void *data)
{
    struct follower *follower = data;

    command_clear(&follower->command);
    commands_unfollow(follower->sandbox->journal, follower->options.step);
    sandbox_unref(follower->sandbox);
    tails_clear(&follower->tails);
    g_byte_array_unref(follower->opening);
    g_free(follower);
}

/* Takes `value`. */
static void put_event(GByteArray *out, const char *name, json_t *value)
{
    AUTO_JSON *message = json_pack("{s:{s:o}}", "event", name, value);

    connect_put(out, CONNECT_MESSAGE, message);
}

static int put_timed_out(GByteArray *out, const char *detail)
{
    struct error err;

    error_set(&err, ERROR_TIMEOUT, "the command ran past its time limit%s", detail);
    return failure_end_stream(out, &err);
}

static int put_end(const struct follower *follower, const struct command_output *output,
                   GByteArray *out)
{
    bool exited = WIFEXITED(output->status);
    int signal = exited ? 0 : WTERMSIG(output->status);
    g_autofree char *signal_name = g_ascii_strdown(strsignal(signal), -1);
    AUTO_JSON *status = exited ? json_sprintf("exit status %d", WEXITSTATUS(output->status))
                               : json_sprintf("signal: %s", signal_name);

    if ((output->end & END_TIMED_OUT) && !follower->options.extended)
        return put_timed_out(out, "");

    json_t *end =
        json_pack("{s:i, s:b, s:O, s:O*}", "exitCode", exited ? WEXITSTATUS(output->status) : -1,
                  "exited", exited, "status", status, "error", output->status ? status : NULL);
    if (follower->options.extended)
        json_object_set_new(end, "ramet",
                            json_pack("{s:i, s:b, s:b}", "signal", signal, "timed_out",
                                      output->end & END_TIMED_OUT, "oom_killed",
                                      output->end & END_OOM_KILLED));
    put_event(out, "end", end);
    return failure_end_stream(out, NULL);
}

/* E2B's clients have no event for a gap in the output, so the stream ends with an error. */
static int put_overtaken(GByteArray *out, uint64_t dropped)
{
    struct error err;

    error_set(&err, ERROR_DAMAGED,
              "this reader fell too far behind another, and lost %lu bytes of "
              "output; the command is unharmed, so connect to it again",
              dropped);
    return failure_end_stream(out, &err);
}

static void put_data(const struct follower *follower, int stream, const struct command_chunk *chunk,
                     GByteArray *out)
{
    const char *name = follower->command.terminal ? "pty" : stream_names[stream];
    json_t *data = json_pack("{s:o}", name, json_base64(chunk->data, chunk->size));

    if (follower->options.extended)
        json_object_set_new(
            data, "offset",
            json_integer((json_int_t)(follower->command.offsets[stream] - chunk->size)));
    put_event(out, "data", data);
}

static int put_output(const struct follower *follower, const struct command_output *output,
                      GByteArray *out)
{
    bool caught_up = true;

    for (int i = 0; i < STREAM_COUNT; i++) {
        const struct command_chunk *chunk = &output->chunks[i];

        if (chunk->dropped && !follower->options.extended)
            return put_overtaken(out, chunk->dropped);
        if (chunk->dropped)
            put_event(out, "dropped",
                      json_pack("{s:I}", stream_names[i], (json_int_t)chunk->dropped));
        if (chunk->size)
            put_data(follower, i, chunk, out);
        caught_up = caught_up && follower->command.offsets[i] >= follower->stop_at[i];
    }
    if (output->end)
        return put_end(follower, output, out);
    return !follower->options.follow && caught_up ? failure_end_stream(out, NULL) : STREAM_MORE;
}

static uint32_t read_flags(const struct follower *follower)
{
    return (follower->options.until_exit ? 0 : READ_UNTIL_EOF) |
           (follower->options.follow ? 0 : READ_NO_WAIT);
}

/* Tells ramet's own clients why nothing comes, if that is the host's doing. */
static json_t *keepalive(const struct request *request)
{
    const struct follower *follower = request->state;
    AUTO(sandbox_info_freep) struct sandbox_info *info = sandbox_inspect(request->sandbox);

    if (!follower->options.extended || !info->waits)
        return json_object();
    return json_pack("{s:{s:o}}", "ramet", "waiting", json_text(info->record.reason));
}

/* A reader that came later may have missed output, so the history asks the guest for that. */
static void note_output(struct follower *follower, const struct command_output *output)
{
    struct journal *journal = follower->sandbox->journal;

    if (follower->options.step)
        tails_add(&follower->tails, &follower->command, output);
    if (output->end && follower->options.step)
        commands_note_end(journal, follower->options.step, &follower->tails, output);
    else if (output->end)
        commands_hurry(journal, follower->command.pid);
}

static int next_events(struct request *request, GByteArray *out)
{
    struct follower *follower = request->state;
    AUTO(command_output_clear) struct command_output output = { 0 };
    struct wait wait = wait_for_ms(request_keepalive_ms(request));
    struct error err;

    if (follower->opening->len > 0) {
        g_byte_array_append(out, follower->opening->data, follower->opening->len);
        g_free(g_byte_array_steal(follower->opening, NULL));
        return follower->state;
    }
    if (command_overdue(&follower->command))
        return put_timed_out(out, ", and the guest has not ended it");

    wait.hangup_fd = request->socket;
    follower->command.most_bytes = request_read_bytes(request);
    if (command_read(&follower->command, read_flags(follower), wait, &output, &err) == 0) {
        note_output(follower, &output);
        return put_output(follower, &output, out);
    }
    if (err.kind == ERROR_CANCELLED)
        return STREAM_ABORT;
    if (err.kind == ERROR_TIMEOUT) {
        put_event(out, "keepalive", keepalive(request));
        return STREAM_MORE;
    }
    lifecycle_explain(request->supervisor, request->sandbox, request->agent, &err);
    /* As at E2B, whose clients then ask /health what has happened. */
    if (!follower->options.extended && sandbox_is_removed(request->sandbox))
        return STREAM_ABORT;
    return failure_end_stream(out, &err);
}

/* A first read that does not wait, so that an unknown pid is an error and not a "start". */
static int open_attached(struct request *request, struct follower *follower, struct error *err)
{
    AUTO(command_output_clear) struct command_output output = { 0 };
    const struct wait wait = wait_until_hangup(request->socket);
    uint64_t asked[STREAM_COUNT];

    memcpy(asked, follower->command.offsets, sizeof(asked));
    follower->command.most_bytes = request_read_bytes(request);
    if (command_read(&follower->command, read_flags(follower) | READ_NO_WAIT, wait, &output, err) <
        0)
        return -1;
    for (int i = 0; i < STREAM_COUNT; i++) {
        follower->stop_at[i] = output.chunks[i].total;
        /* This happens when a parent's offset is used on a child that was forked before it. */
        if (asked[i] != OFFSET_NOW && asked[i] > follower->stop_at[i])
            return error_set(err, ERROR_INVALID,
                             "the offset %lu is past the end of %s, which has %lu bytes", asked[i],
                             stream_names[i], follower->stop_at[i]);
    }
    follower->state = put_output(follower, &output, follower->opening);
    return 0;
}

int process_events_reply(struct request *request, struct command *command,
                         const struct event_options *options, struct error *err)
{
    struct follower *follower = g_new0(struct follower, 1);

    *follower = (struct follower){
        .command = *command,
        .options = *options,
        .opening = g_byte_array_new(),
        .sandbox = sandbox_ref(request->sandbox),
    };
    *command = (struct command){ 0 };
    request->state = follower;
    request->free_state = follower_free;

    put_event(follower->opening, "start",
              json_pack("{s:I}", "pid", (json_int_t)follower->command.pid));
    if (options->start_only) {
        follower->state = failure_end_stream(follower->opening, NULL);
        commands_unfollow(request->sandbox->journal, options->step);
    } else if (!follower->command.started_here && open_attached(request, follower, err) < 0) {
        return -1;
    }
    return reply_stream(request, CONNECT_STREAM_TYPE, next_events);
}
