#include "template/build_log.h"

#include "base/text.h"

#include <sys/wait.h>

enum { LINE_MAX_BYTES = 2000, LAST_LINES = 5 };

static void end_line(struct build_log *build_log, GString *line)
{
    if (line->len == 0)
        return;

    char *text = text_printable(line->str, (gssize)line->len);
    if (build_log->progress)
        progress_report(build_log->progress, "%s", text);
    g_queue_push_tail(&build_log->last, text);
    if (build_log->last.length > LAST_LINES)
        g_free(g_queue_pop_head(&build_log->last));
    g_string_truncate(line, 0);
}

int build_log_read(struct build_log *build_log, uint32_t flags, struct wait wait, struct error *err)
{
    AUTO(command_output_clear) struct command_output output = { 0 };

    if (command_read(&build_log->command, flags, wait, &output, err) < 0)
        return -1;
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        const struct command_chunk *chunk = &output.chunks[stream];
        GString *line = build_log->partial[stream]
                            ? build_log->partial[stream]
                            : (build_log->partial[stream] = g_string_new(NULL));

        for (size_t i = 0; i < chunk->size; i++) {
            char byte = (char)chunk->data[i];

            if (byte == '\n' || byte == '\r')
                end_line(build_log, line);
            else if (line->len < LINE_MAX_BYTES)
                g_string_append_c(line, byte);
        }
        if (output.end)
            end_line(build_log, line);
    }
    build_log->end = output.end;
    build_log->status = output.status;
    return 0;
}

/* A guest that always has output is never waited for, so the limits are checked here too. */
int build_log_read_all(struct build_log *build_log, struct wait wait, struct error *err)
{
    while (!build_log->end) {
        if (wait_hung_up(wait.hangup_fd))
            return error_set(err, ERROR_CANCELLED, "it was given up");
        if (clock_monotonic_ms() >= wait.deadline_ms)
            return error_set(err, ERROR_TIMEOUT, "its time ran out");
        if (build_log_read(build_log, 0, wait, err) < 0)
            return -1;
    }
    return 0;
}

int build_log_result(const struct build_log *build_log, struct error *err)
{
    g_autoptr(GString) said = g_string_new(NULL);
    int status = build_log->status;

    if (!build_log->end || status == 0)
        return 0;
    for (const GList *line = build_log->last.head; line; line = line->next)
        g_string_append_printf(said, "%s%.300s", said->len ? "\n" : ":\n",
                               (const char *)line->data);
    if (build_log->end & END_OOM_KILLED)
        return error_set(err, ERROR_CANNOT_RUN, "it ran out of memory%s", said->str);
    return error_set(err, ERROR_CANNOT_RUN,
                     WIFEXITED(status) ? "it exited with status %d%s"
                                       : "it was killed by signal %d%s",
                     WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), said->str);
}

void build_log_clear(struct build_log *build_log)
{
    command_clear(&build_log->command);
    g_queue_clear_full(&build_log->last, g_free);
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        if (build_log->partial[stream])
            g_string_free(build_log->partial[stream], TRUE);
}
