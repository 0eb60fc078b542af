#include "mcp/guest_script.h"

#include "base/text.h"
#include "client/data_plane.h"

#include <signal.h>

enum { TIMEOUT_MS = 10 * 60 * 1000, INPUT_PART_BYTES = 64 * 1024, QUOTED_BYTES = 500 };

struct run {
    const struct client *client;
    const struct target *target;
    const GString *input;
    GString *output; /* Only its end. */
};

/* If the script takes no more input, its exit status tells why. */
static void on_started(void *data, int64_t pid)
{
    const struct run *run = data;
    AUTO(client_freep) struct client *client = run->input ? client_clone(run->client) : NULL;
    struct error ignored;

    if (!client)
        return;
    for (size_t sent = 0; sent < run->input->len; sent += INPUT_PART_BYTES) {
        if (client_process_input(client, run->target, pid, run->input->str + sent,
                                 MIN(INPUT_PART_BYTES, run->input->len - sent), &ignored) < 0) {
            /* A script must not take a part of its input for the whole. */
            client_process_signal(client, run->target, pid, SIGKILL, &ignored);
            return;
        }
    }
    client_process_input(client, run->target, pid, NULL, 0, &ignored);
}

static int on_output(void *data, int stream, const void *bytes, size_t size, struct error *err)
{
    GString *output = ((struct run *)data)->output;

    (void)stream;
    (void)err;
    g_string_append_len(output, bytes, (gssize)size);
    if (output->len > QUOTED_BYTES)
        g_string_erase(output, 0, (gssize)(output->len - QUOTED_BYTES));
    return 0;
}

static void on_dropped(void *data, int stream, int64_t size)
{
    (void)data;
    (void)stream;
    (void)size;
}

int guest_script_run(struct client *client, const struct target *target,
                     const struct guest_script *script, struct error *err)
{
    AUTO_JSON *argv = json_pack("[s, s, s, s]", "/bin/sh", "-c", script->text, "sh");
    g_autoptr(GString) output = g_string_new(NULL);
    const struct process_request request = { .argv = argv,
                                             .cwd = "/",
                                             .user = script->as_root ? "root" : NULL,
                                             .timeout_ms = TIMEOUT_MS,
                                             .with_stdin = script->input };
    struct run run = { client, target, script->input, output };
    const struct process_observer observer = { on_started, on_output, on_dropped, &run, NULL };
    struct process_result result;

    json_array_extend(argv, (json_t *)script->arguments);
    if (client_process_start(client, target, &request, &observer, &result, err) < 0)
        return -1;
    if (result.ended && result.exit_code == 0)
        return 0;

    g_autofree char *quoted = text_printable(output->str, (gssize)output->len);
    return error_set(err, ERROR_CANNOT_RUN, "%s",
                     result.timed_out      ? "it took over 10 minutes"
                     : *g_strstrip(quoted) ? quoted
                                           : "it failed without a message");
}
