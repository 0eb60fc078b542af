/* Text that people type and read: sizes, durations, names, times. Results are freed by g_free. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { TEXT_NAME_MAX = 63 };

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* "512M", "2GiB", "1.5g". The unit is required, and is always a power of 1,024. */
int text_parse_size(const char *text, uint64_t *bytes, struct error *err);

/* "30", "30s", "500ms", "5m", "1h30m", "2d". At most ten years. */
int text_parse_duration(const char *text, int64_t *ms, struct error *err);

int text_parse_count(const char *text, int64_t min, int64_t max, int64_t *out, struct error *err);

/* A letter or digit, then letters, digits, '_', '.', '+' and '-'. `what` names it in the error. */
int text_check_name(const char *what, const char *name, struct error *err);

/* Valid UTF-8 in which no control character but newline and tab is left. -1 reads to the NUL. */
char *text_printable(const char *text, gssize size);

/* For valid UTF-8. Also drops no-break spaces and byte-order marks, which pasted text carries. */
char *text_trimmed(const char *line);

/* The lines of a file that a person saved: UTF-8 or UTF-16, any line ending, each line trimmed. */
char **text_lines(GBytes *file, struct error *err);

/* The size without a last character that a limit has cut in two. */
size_t text_whole_characters(const char *text, size_t size);

/* Strict base64, in either alphabet, padded or not. NULL if it is anything else. */
GBytes *text_decode_base64(const char *text);

char *text_size(uint64_t bytes);
char *text_timestamp(int64_t wall_ms); /* RFC 3339, UTC */
char *text_random_hex(size_t bytes);
char *text_random_uuid(void);
