#include "base/log.h"

#include "base/text.h"
#include "base/wait.h"

#include <stdio.h>

void log_line(const char *level, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *raw = g_strdup_vprintf(format, args);
    va_end(args);

    /* Messages quote guests and clients, who must not be able to forge a line. */
    g_autofree char *message = text_printable(raw, -1);
    g_autofree char *now = text_timestamp(clock_wall_ms());
    fprintf(stderr, "%s %s %s\n", now, level, g_strdelimit(message, "\n", ' '));
}
