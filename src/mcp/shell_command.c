#include "mcp/shell_command.h"

#include "base/text.h"
#include "client/data_plane.h"

/*
 * Keeps the start and the end of a stream, because a build prints its first error near the start
 * and its result at the end.
 */
struct capped {
    GString *head;
    GString *tail;
    uint64_t total;
};

struct run {
    struct invocation *invocation;
    const struct target *target;
    size_t half;
    struct capped streams[STREAM_COUNT];
};

static void run_clear(struct run *run)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        g_string_free(run->streams[i].head, TRUE);
        g_string_free(run->streams[i].tail, TRUE);
    }
}

/* The input always fits in the guest's pipe, so sending it does not wait for the command. */
static void on_started(void *data, int64_t pid)
{
    const struct run *run = data;
    const char *input = json_get_text(run->invocation->arguments, "stdin");
    AUTO(client_freep) struct client *client = input ? client_clone(run->invocation->client) : NULL;
    /* Either the command closed its input, or its stream reports the error. */
    struct error ignored;

    if (input && *input)
        client_process_input(client, run->target, pid, input, strlen(input), &ignored);
    if (input)
        client_process_input(client, run->target, pid, NULL, 0, &ignored);
}

static int on_output(void *data, int stream, const void *bytes, size_t size, struct error *err)
{
    struct run *run = data;
    struct capped *capped = &run->streams[stream];
    size_t first = MIN(size, run->half - capped->head->len);

    (void)err;
    capped->total += size;
    g_string_append_len(capped->head, bytes, (gssize)first);
    g_string_append_len(capped->tail, (const char *)bytes + first, (gssize)(size - first));
    if (capped->tail->len > run->half)
        g_string_erase(capped->tail, 0, (gssize)(capped->tail->len - run->half));
    g_snprintf(run->invocation->status, sizeof(run->invocation->status),
               "running; %lu bytes of output",
               run->streams[STREAM_STDOUT].total + run->streams[STREAM_STDERR].total);
    return 0;
}

static void on_dropped(void *data, int stream, int64_t size)
{
    ((struct run *)data)->streams[stream].total += (uint64_t)size;
}

static bool is_cut(const struct capped *capped)
{
    return capped->total > capped->head->len + capped->tail->len;
}

static json_t *capped_text(const struct capped *capped)
{
    g_autoptr(GString) text = g_string_new_len(capped->head->str, (gssize)capped->head->len);
    const char *end = capped->tail->str + capped->tail->len;
    const char *tail = capped->tail->str;

    if (is_cut(capped)) {
        g_string_truncate(text, text_whole_characters(text->str, text->len));
        for (int i = 0; i < 3 && (*tail & 0xc0) == 0x80; i++)
            tail++;
        g_string_append_printf(
            text, "\n[... %lu of %lu bytes left out; to see all, write them to a file ...]\n",
            capped->total - text->len - (uint64_t)(end - tail), capped->total);
    }
    g_string_append_len(text, tail, end - tail);

    g_autofree char *valid = g_utf8_make_valid(text->str, (gssize)text->len);
    return json_string(valid);
}

json_t *shell_command_run(struct invocation *invocation, const struct mcp_sandbox *sandbox,
                          struct error *err)
{
    const json_t *arguments = invocation->arguments;
    g_autofree char *cwd = invocation_path(invocation, "cwd");
    AUTO_JSON *argv =
        json_pack("[s, s, s, O]", "/bin/bash", "-l", "-c", json_object_get(arguments, "command"));
    const struct process_request request = {
        .argv = argv,
        .env = json_object_get(arguments, "env"),
        .cwd = cwd,
        .user = json_get_text(arguments, "user"),
        .timeout_ms = json_get_int(arguments, "timeout_seconds") * 1000,
        .with_stdin = json_get_text(arguments, "stdin"),
        .through_shell = true,
    };
    AUTO(run_clear)
    struct run run = {
        .invocation = invocation,
        .target = &sandbox->target,
        .half = invocation->settings->max_output_bytes / 2,
        .streams = { { g_string_new(NULL), g_string_new(NULL), 0 },
                     { g_string_new(NULL), g_string_new(NULL), 0 } },
    };
    const struct process_observer observer = { on_started, on_output, on_dropped, &run, NULL };
    struct process_result result;

    invocation_report(invocation, "running");
    if (client_process_start(invocation->client, &sandbox->target, &request, &observer, &result,
                             err) < 0)
        return NULL;
    return json_pack("{s:i, s:o, s:o, s:b, s:b, s:b}", "exit_code",
                     result.signal ? 128 + result.signal : result.exit_code, "stdout",
                     capped_text(&run.streams[STREAM_STDOUT]), "stderr",
                     capped_text(&run.streams[STREAM_STDERR]), "timed_out", result.timed_out,
                     "oom_killed", result.oom_killed, "truncated",
                     is_cut(&run.streams[STREAM_STDOUT]) || is_cut(&run.streams[STREAM_STDERR]));
}
