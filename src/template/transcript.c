#include "template/transcript.h"

#include "base/text.h"

#include <sys/wait.h>

enum { LINE_MAX_BYTES = 2000, LAST_LINES = 5 };

static void end_line(struct transcript *transcript, GString *line)
{
    if (line->len == 0)
        return;

    char *text = text_printable(line->str, (gssize)line->len);
    if (transcript->progress)
        progress_report(transcript->progress, "%s", text);
    g_queue_push_tail(&transcript->last, text);
    if (transcript->last.length > LAST_LINES)
        g_free(g_queue_pop_head(&transcript->last));
    g_string_truncate(line, 0);
}

int transcript_read(struct transcript *transcript, uint32_t flags, struct wait wait,
                    struct error *err)
{
    AUTO(command_output_clear) struct command_output output = { 0 };

    if (command_read(&transcript->command, flags, wait, &output, err) < 0)
        return -1;
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        const struct command_chunk *chunk = &output.chunks[stream];
        GString *line = transcript->partial[stream]
                            ? transcript->partial[stream]
                            : (transcript->partial[stream] = g_string_new(NULL));

        for (size_t i = 0; i < chunk->size; i++) {
            char byte = (char)chunk->data[i];

            if (byte == '\n' || byte == '\r')
                end_line(transcript, line);
            else if (line->len < LINE_MAX_BYTES)
                g_string_append_c(line, byte);
        }
        if (output.end)
            end_line(transcript, line);
    }
    transcript->end = output.end;
    transcript->status = output.status;
    return 0;
}

/* A guest that always has output is never waited for, so the limits are checked here too. */
int transcript_read_all(struct transcript *transcript, struct wait wait, struct error *err)
{
    while (!transcript->end) {
        if (wait_hung_up(wait.hangup_fd))
            return error_set(err, ERROR_CANCELLED, "it was given up");
        if (clock_monotonic_ms() >= wait.deadline_ms)
            return error_set(err, ERROR_TIMEOUT, "its time ran out");
        if (transcript_read(transcript, 0, wait, err) < 0)
            return -1;
    }
    return 0;
}

int transcript_result(const struct transcript *transcript, struct error *err)
{
    g_autoptr(GString) said = g_string_new(NULL);
    int status = transcript->status;

    if (!transcript->end || status == 0)
        return 0;
    for (const GList *line = transcript->last.head; line; line = line->next)
        g_string_append_printf(said, "%s%.300s", said->len ? "\n" : ":\n",
                               (const char *)line->data);
    if (transcript->end & END_OOM_KILLED)
        return error_set(err, ERROR_CANNOT_RUN, "it ran out of memory%s", said->str);
    return error_set(err, ERROR_CANNOT_RUN,
                     WIFEXITED(status) ? "it exited with status %d%s"
                                       : "it was killed by signal %d%s",
                     WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), said->str);
}

void transcript_clear(struct transcript *transcript)
{
    command_clear(&transcript->command);
    g_queue_clear_full(&transcript->last, g_free);
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        if (transcript->partial[stream])
            g_string_free(transcript->partial[stream], TRUE);
}
