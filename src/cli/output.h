/* Prints the CLI's output. Text from a guest or a daemon is made safe for the terminal here. */
#pragma once

#include "base/json.h"

void output_json(const json_t *value);

/* Prints a line on standard output. */
void output_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints "ramet: ..." on standard error. */
void output_notice(const char *format, ...) __attribute__((format(printf, 1, 2)));
void output_progress(void *unused, const char *line);

/* Prints a notice for each warning of a sandbox's reseal, and one about its worst risk to keys. */
void output_reseal_notices(const json_t *sandbox);

/* Returns {code, message, retryable}. */
json_t *output_error_json(const struct error *err);
void output_error(bool json, const struct error *err);

/* A line on the terminal that is redrawn during a slow operation, and erased afterwards. */
struct status_line {
    const char *text;
    bool with_bytes;
    int64_t next_ms;
    bool shown;
};

struct status_line status_line_new(const char *text, bool with_bytes);
void status_line_tick(void *line, uint64_t bytes);
void status_line_clear(struct status_line *line);

/* A table is an array of rows, the heading first. */
GPtrArray *table_new(void);
void table_add(GPtrArray *table, ...) G_GNUC_NULL_TERMINATED;
void table_print(const GPtrArray *table);

/* Returns a string member of `object`, or "-" if there is none. */
const char *table_cell(const json_t *object, const char *key);
