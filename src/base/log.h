/* The daemon's log: one line for each event, on standard error. */
#pragma once

#include "base/json.h"

/* Chooses JSON lines over "TIME LEVEL MESSAGE KEY=VALUE...". Call it before any thread starts. */
void log_as_json(bool json);

/* Writes one line, from any thread. `fields` is an object of strings and numbers, or NULL. */
void log_line(const char *level, const json_t *fields, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define log_info(...) log_line("info", NULL, __VA_ARGS__)
#define log_warn(...) log_line("warn", NULL, __VA_ARGS__)
