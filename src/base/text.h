/* Text that people type and read: sizes, durations, names, times. Results are freed by g_free. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { TEXT_NAME_MAX = 63 };

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* Parses a size such as "512M", "2GiB" or "1.5g". The unit is required, and is a power of 1,024. */
int text_parse_size(const char *text, uint64_t *bytes, struct error *err);

/* Parses a duration such as "30", "30s", "500ms", "5m", "1h30m" or "2d", of at most ten years. */
int text_parse_duration(const char *text, int64_t *ms, struct error *err);

int text_parse_count(const char *text, int64_t min, int64_t max, int64_t *out, struct error *err);

/*
 * Checks that `name` is a letter or digit, followed by letters, digits, '_', '.', '+' and '-'.
 * `what` says in the error what kind of name it is. The first allows TEXT_NAME_MAX characters.
 */
int text_check_name(const char *what, const char *name, struct error *err);
int text_check_long_name(const char *what, const char *name, size_t most, struct error *err);

/*
 * Returns valid UTF-8 in which each control character but newline and tab is escaped. A `size` of
 * -1 reads up to the NUL.
 */
char *text_printable(const char *text, gssize size);

/*
 * Trims white space from both ends of valid UTF-8. That includes no-break spaces and byte-order
 * marks, which pasted text carries.
 */
char *text_trimmed(const char *line);

/* Reads a file that a person saved, in UTF-8 or UTF-16. Any line ending becomes a newline. */
char *text_of_file(GBytes *file, struct error *err);

/* Splits such a file into trimmed lines. Free the result with g_strfreev. */
char **text_lines(GBytes *file, struct error *err);

/* Returns `size`, less the bytes of a last UTF-8 character that a limit has cut in two. */
size_t text_whole_characters(const char *text, size_t size);

/* Decodes base64 in either alphabet, padded or not. Returns NULL for any other text. */
GBytes *text_decode_base64(const char *text);

char *text_size(uint64_t bytes);
char *text_timestamp(int64_t wall_ms); /* RFC 3339, UTC */
char *text_random_hex(size_t bytes);
char *text_random_uuid(void);
