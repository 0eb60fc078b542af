#include "cli/output.h"

#include "base/text.h"
#include "base/wait.h"

enum { MAX_COLUMNS = 12, STATUS_DELAY_MS = 700, STATUS_INTERVAL_MS = 200 };

void output_json(const json_t *value)
{
    /* Escape all but ASCII on a terminal, where some valid Unicode characters are control codes. */
    g_autofree char *text =
        json_encode(value, JSON_INDENT(2) | (isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0));

    puts(text);
}

static void print_safely(FILE *stream, const char *prefix, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));

static void print_safely(FILE *stream, const char *prefix, const char *format, va_list args)
{
    g_autofree char *raw = g_strdup_vprintf(format, args);
    g_autofree char *text = text_printable(raw, -1);

    fprintf(stream, "%s%s\n", prefix, text);
}

void output_line(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_safely(stdout, "", format, args);
    va_end(args);
}

void output_notice(const char *format, ...)
{
    va_list args;

    fflush(stdout);
    va_start(args, format);
    print_safely(stderr, "ramet: ", format, args);
    va_end(args);
}

void output_progress(void *unused, const char *line)
{
    (void)unused;
    output_notice("%s", line);
}

void output_reseal_notices(const json_t *sandbox)
{
    const json_t *report = json_object_get(sandbox, "reseal");
    const json_t *item;
    int count = 0;
    size_t i;

    json_array_foreach (json_object_get(report, "warnings"), i, item)
        output_notice("%s", json_is_string(item) ? json_string_value(item) : "");

    /* The daemon sorts the risks with the worst first. */
    const json_t *first = json_array_get(json_object_get(report, "shared"), 0);
    const char *risk = table_cell(first, "risk");
    if (strcmp(risk, "cryptographic") != 0 && strcmp(risk, "suspected") != 0)
        return;
    json_array_foreach (json_object_get(report, "shared"), i, item)
        count += strcmp(table_cell(item, "risk"), risk) == 0;

    const char *what = table_cell(first, "what");
    int64_t pid = json_get_int(first, "pid");
    g_autofree char *number = pid ? g_strdup_printf(" (pid %ld)", pid) : g_strdup("");
    g_autofree char *more = count > 1 ? g_strdup_printf("; and %d more", count - 1) : g_strdup("");
    output_notice("%s in %s%s: %.*s%s. See: ramet inspect %s",
                  strcmp(risk, "suspected") == 0 ? "suspected generator of keys"
                                                 : "cryptographic risk",
                  table_cell(first, "command"), number, (int)strcspn(what, ";"), what, more,
                  table_cell(sandbox, "id"));
}

json_t *output_error_json(const struct error *err)
{
    bool retryable =
        err->kind == ERROR_UNAVAILABLE || err->kind == ERROR_TIMEOUT || err->kind == ERROR_LIMIT;

    return json_pack("{s:s, s:o, s:b}", "code", error_kind_name(err->kind), "message",
                     json_text(err->message), "retryable", retryable);
}

void output_error(bool json, const struct error *err)
{
    AUTO_JSON *failure = json_pack("{s:o}", "error", output_error_json(err));

    if (json)
        output_json(failure);
    else
        output_notice("%s", err->message);
}

struct status_line status_line_new(const char *text, bool with_bytes)
{
    return (struct status_line){
        .text = text,
        .with_bytes = with_bytes,
        .next_ms = isatty(STDERR_FILENO) ? clock_monotonic_ms() + STATUS_DELAY_MS : INT64_MAX,
    };
}

void status_line_tick(void *line, uint64_t bytes)
{
    struct status_line *status = line;

    if (clock_monotonic_ms() < status->next_ms)
        return;

    g_autofree char *size = text_size(bytes);
    fprintf(stderr, "\rramet: %s %s\033[K", status->text, status->with_bytes ? size : "");
    status->next_ms = clock_monotonic_ms() + STATUS_INTERVAL_MS;
    status->shown = true;
}

void status_line_clear(struct status_line *line)
{
    if (line->shown)
        fputs("\r\033[K", stderr);
    line->shown = false;
}

static void free_row(void *row)
{
    g_strfreev(row);
}

GPtrArray *table_new(void)
{
    return g_ptr_array_new_with_free_func(free_row);
}

void table_add(GPtrArray *table, ...)
{
    char **row = g_new0(char *, MAX_COLUMNS + 1);
    const char *cell;
    va_list args;

    va_start(args, table);
    for (int i = 0; i < MAX_COLUMNS && (cell = va_arg(args, const char *)); i++)
        row[i] = g_strdelimit(text_printable(cell, -1), "\n\t", ' ');
    va_end(args);
    g_ptr_array_add(table, row);
}

void table_print(const GPtrArray *table)
{
    long widths[MAX_COLUMNS] = { 0 };

    for (guint i = 0; i < table->len; i++) {
        char **row = table->pdata[i];
        for (int column = 0; row[column]; column++)
            widths[column] = MAX(widths[column], g_utf8_strlen(row[column], -1));
    }
    for (guint i = 0; i < table->len; i++) {
        char **row = table->pdata[i];
        g_autoptr(GString) line = g_string_new(NULL);

        for (int column = 0; row[column]; column++)
            g_string_append_printf(line, "%s%*s", row[column],
                                   (int)(widths[column] - g_utf8_strlen(row[column], -1)) + 2, "");
        puts(g_strchomp(line->str));
    }
}

const char *table_cell(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);

    return text ? text : "-";
}
