#include "base/log.h"

#include "base/text.h"
#include "base/wait.h"

#include <stdio.h>

static bool as_json;

void log_as_json(bool json)
{
    as_json = json;
}

/* Messages quote guests and clients, who must not be able to forge a line. */
static char *text_line(const char *time, const char *level, const char *raw, const json_t *fields)
{
    g_autofree char *message = text_printable(raw, -1);
    g_autofree char *pairs = json_pairs(fields);

    return g_strjoin(" ", time, level, g_strdelimit(message, "\n", ' '), *pairs ? pairs : NULL,
                     NULL);
}

static char *json_line(const char *time, const char *level, const char *raw, const json_t *fields)
{
    AUTO_JSON *line =
        json_pack("{s:s, s:s, s:o}", "time", time, "level", level, "message", json_text(raw));

    json_object_update_missing(line, (json_t *)fields);
    return json_encode(line, JSON_COMPACT | JSON_ENSURE_ASCII);
}

void log_line(const char *level, const json_t *fields, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *raw = g_strdup_vprintf(format, args);
    va_end(args);

    g_autofree char *now = text_timestamp(clock_wall_ms());
    g_autofree char *line = (as_json ? json_line : text_line)(now, level, raw, fields);
    fprintf(stderr, "%s\n", line);
}
