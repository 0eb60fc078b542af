#include "mcp/edit.h"

#include "base/scope.h"

#include <string.h>

/* A position in a file, which moves forward only. */
struct cursor {
    const char *at;         /* In a string that ends with a NUL. */
    bool literal;           /* Only \n is a line break. */
    bool lone_cr;           /* The file has no \n, so its lines end with \r. */
    const char *ending;     /* The break of the line that was last looked at. */
    const char *ending_end; /* Where that line ends. */
};

/* Returns the next character, with any line break as \n. */
static char step(struct cursor *cursor)
{
    char byte = *cursor->at++;

    if (cursor->literal || byte != '\r' || (!cursor->lone_cr && *cursor->at != '\n'))
        return byte;
    cursor->at += !cursor->lone_cr;
    return '\n';
}

static void advance(struct cursor *cursor, size_t characters)
{
    while (characters-- > 0)
        step(cursor);
}

/* Returns the break of the cursor's line. A last line that has none takes the one before it. */
static const char *line_ending(struct cursor *cursor, const char *file)
{
    if (cursor->literal || cursor->lone_cr)
        return cursor->literal ? "\n" : "\r";
    if (!cursor->ending || cursor->at > cursor->ending_end) {
        cursor->ending_end = strchrnul(cursor->at, '\n');

        const char *newline = *cursor->ending_end ? cursor->ending_end : strrchr(file, '\n');
        cursor->ending = newline && newline > file && newline[-1] == '\r' ? "\r\n" : "\n";
    }
    return cursor->ending;
}

static int check_encoding(const struct edit *edit, const char *file, size_t size, struct error *err)
{
    if (strlen(file) < size)
        return error_set(err, ERROR_INVALID,
                         "it has NUL bytes, so it is binary or UTF-16; convert it with iconv, or "
                         "replace it with file_write");
    if (!g_utf8_validate(file, -1, NULL) &&
        !(g_str_is_ascii(edit->old_text) && g_str_is_ascii(edit->new_text)))
        return error_set(err, ERROR_INVALID,
                         "it is not UTF-8, so old_text and new_text must be ASCII; or convert it "
                         "with iconv");
    return 0;
}

static size_t line_of(const char *text, const char *at)
{
    size_t line = 1;

    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

static int check_matches(const struct edit *edit, const char *text, struct error *err)
{
    const char *first = strstr(text, edit->old_text);
    const char *second = first && !edit->replace_all ? strstr(first + 1, edit->old_text) : NULL;

    if (!first)
        return error_set(err, ERROR_NOT_FOUND,
                         "old_text is not in it; spaces and tabs must match too");
    if (second)
        return error_set(
            err, ERROR_CONFLICT,
            "old_text is in more than one place, first on lines %zu and %zu; give more "
            "of the text around it, or pass replace_all: true",
            line_of(text, first), line_of(text, second));
    return 0;
}

static void append_lines(GString *out, const char *text, const char *ending)
{
    for (; *text; text++) {
        if (*text == '\n')
            g_string_append(out, ending);
        else
            g_string_append_c(out, *text);
    }
}

GBytes *edit_apply(const struct edit *edit, GBytes *file, size_t *count, struct error *err)
{
    size_t size = g_bytes_get_size(file);
    g_autoptr(GString) raw =
        g_string_new_len(size ? g_bytes_get_data(file, NULL) : "", (gssize)size);
    g_autoptr(GString) text = g_string_sized_new(size); /* `raw`, as `step` reads it. */
    g_autoptr(GString) out = g_string_sized_new(size);
    struct cursor cursor = {
        .at = raw->str,
        .literal = strchr(edit->old_text, '\r') || strchr(edit->new_text, '\r'),
        .lone_cr = !strchr(raw->str, '\n') && strchr(raw->str, '\r'),
    };
    size_t length = strlen(edit->old_text);

    for (struct cursor reader = cursor; *reader.at;)
        g_string_append_c(text, step(&reader));
    if (check_encoding(edit, raw->str, size, err) < 0 || check_matches(edit, text->str, err) < 0)
        return NULL;

    *count = 0;
    for (const char *rest = text->str, *match;
         out->len <= EDIT_MAX_BYTES && (match = strstr(rest, edit->old_text));
         rest = match + length) {
        const char *kept = cursor.at;

        advance(&cursor, (size_t)(match - rest));
        g_string_append_len(out, kept, cursor.at - kept);
        append_lines(out, edit->new_text, line_ending(&cursor, raw->str));
        advance(&cursor, length);
        ++*count;
    }
    if (g_string_append(out, cursor.at)->len > EDIT_MAX_BYTES) {
        error_set(err, ERROR_LIMIT, "it would grow past the limit of 16M");
        return NULL;
    }
    return g_string_free_to_bytes(TAKE(out));
}
