#include "base/text.h"

#include "base/io.h"

#include <math.h>
#include <time.h>

/* Reads digits with an optional fraction: no sign, exponent or other base. */
static bool read_number(const char **text, double *value)
{
    static const char digits[] = "0123456789";
    size_t length = strspn(*text, digits);

    if (length == 0)
        return false;
    if ((*text)[length] == '.' && g_ascii_isdigit((*text)[length + 1]))
        length += 1 + strspn(*text + length + 1, digits);

    g_autofree char *number = g_strndup(*text, length);
    *value = g_ascii_strtod(number, NULL);
    *text += length;
    return true;
}

int text_parse_size(const char *text, uint64_t *bytes, struct error *err)
{
    static const char units[] = "bkmgt";
    const char *at = text;
    double value;

    if (read_number(&at, &value)) {
        at += strspn(at, " ");
        if (*at == '\0')
            return error_set(err, ERROR_INVALID, "size '%s' needs a unit, as in %sM or %sG", text,
                             text, text);

        const char *unit = strchr(units, g_ascii_tolower(*at++));
        if (unit && (*at == '\0' || (unit != units && (g_ascii_strcasecmp(at, "b") == 0 ||
                                                       g_ascii_strcasecmp(at, "i") == 0 ||
                                                       g_ascii_strcasecmp(at, "ib") == 0)))) {
            value = ldexp(value, 10 * (int)(unit - units));
            if (value > 0x1p60)
                return error_set(err, ERROR_INVALID, "size '%s' is too large", text);
            *bytes = (uint64_t)ceil(value);
            return 0;
        }
    }
    return error_set(err, ERROR_INVALID, "'%s' is not a size; write it as 512M or 2G", text);
}

int text_parse_duration(const char *text, int64_t *ms, struct error *err)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = { { "ms", 1 }, { "s", 1e3 }, { "m", 60e3 }, { "h", 3600e3 }, { "d", 86400e3 } };
    const char *at = text;
    double total = 0;

    do {
        bool first = at == text;
        double value = 0;
        double unit_ms = 0;

        if (read_number(&at, &value)) {
            if (first && *at == '\0')
                unit_ms = 1e3;
            for (size_t i = 0; unit_ms == 0 && i < G_N_ELEMENTS(units); i++) {
                if (g_ascii_strncasecmp(at, units[i].name, strlen(units[i].name)) == 0) {
                    unit_ms = units[i].ms;
                    at += strlen(units[i].name);
                }
            }
        }
        if (unit_ms == 0)
            return error_set(err, ERROR_INVALID, "'%s' is not a duration; write it as 30s or 5m",
                             text);
        total += value * unit_ms;
    } while (*at);

    if (total > 3650 * 86400e3)
        return error_set(err, ERROR_INVALID, "duration '%s' is longer than ten years", text);
    *ms = total > 0 && total < 1 ? 1 : llround(total);
    return 0;
}

int text_parse_count(const char *text, int64_t min, int64_t max, int64_t *out, struct error *err)
{
    gint64 value;

    if (!g_ascii_string_to_signed(text, 10, min, max, &value, NULL))
        return error_set(err, ERROR_INVALID, "'%s' is not a whole number from %ld to %ld", text,
                         min, max);
    *out = value;
    return 0;
}

int text_check_name(const char *what, const char *name, struct error *err)
{
    return text_check_long_name(what, name, TEXT_NAME_MAX, err);
}

int text_check_long_name(const char *what, const char *name, size_t most, struct error *err)
{
    bool valid = g_ascii_isalnum(name[0]) && strlen(name) <= most;

    for (const char *at = name; valid && *at; at++)
        valid = g_ascii_isalnum(*at) || strchr("_.+-", *at);
    if (!valid)
        return error_set(err, ERROR_INVALID,
                         "%s '%.100s' must be 1 to %zu letters, digits, '_', '.', '+' or '-', and "
                         "start with a letter or digit",
                         what, name, most);
    return 0;
}

char *text_printable(const char *text, gssize size)
{
    g_autofree char *valid = g_utf8_make_valid(text, size);
    GString *out = g_string_new(NULL);

    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar c = g_utf8_get_char(at);
        if (c == '\r' && at[1] == '\n')
            continue;
        if (g_unichar_iscntrl(c) && c != '\n' && c != '\t')
            g_string_append_printf(out, "\\x%02x", c);
        else
            g_string_append_unichar(out, c);
    }
    return g_string_free(out, FALSE);
}

char *text_trimmed(const char *line)
{
    const char *start = NULL;
    const char *end = line;

    for (const char *at = line; *at; at = g_utf8_next_char(at)) {
        gunichar c = g_utf8_get_char(at);
        if (!g_unichar_isspace(c) && c != 0xfeff) {
            start = start ? start : at;
            end = g_utf8_next_char(at);
        }
    }
    return start ? g_strndup(start, (size_t)(end - start)) : g_strdup("");
}

char *text_of_file(GBytes *file, struct error *err)
{
    gsize size;
    const char *data = g_bytes_get_data(file, &size);
    g_autofree char *converted = NULL;
    const char *bad;

    if (size >= 2 && (memcmp(data, "\xff\xfe", 2) == 0 || memcmp(data, "\xfe\xff", 2) == 0))
        converted = g_convert(data, (gssize)size, "UTF-8", "UTF-16", NULL, &size, NULL);
    data = converted ? converted : size ? data : "";
    if (!g_utf8_validate_len(data, size, &bad)) {
        int line = 1;
        for (const char *at = data; at < bad; at++)
            line += *at == '\n';
        error_set(err, ERROR_INVALID, "line %d is not UTF-8 text; save the file as UTF-8", line);
        return NULL;
    }

    GString *text = g_string_new_len(data, (gssize)size);
    if (g_str_has_prefix(text->str, "\xef\xbb\xbf"))
        g_string_erase(text, 0, 3);
    g_string_replace(text, "\r\n", "\n", 0);
    return g_strdelimit(g_string_free(text, FALSE), "\r", '\n');
}

char **text_lines(GBytes *file, struct error *err)
{
    g_autofree char *text = text_of_file(file, err);
    char **lines = text ? g_strsplit(text, "\n", -1) : NULL;

    for (char **line = lines; line && *line; line++) {
        g_autofree char *raw = *line;
        *line = text_trimmed(raw);
    }
    return lines;
}

GBytes *text_decode_base64(const char *text)
{
    g_autoptr(GString) padded = g_string_new(text);
    gsize size;

    g_strdelimit(g_strdelimit(padded->str, "-", '+'), "_", '/');
    size_t length =
        strspn(padded->str, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/");
    size_t padding = strspn(padded->str + length, "=");
    if (length + padding != padded->len || padding > 2 || length % 4 == 1)
        return NULL;
    g_string_truncate(padded, length);
    while (padded->len % 4)
        g_string_append_c(padded, '=');

    guchar *data = g_base64_decode(padded->str, &size);
    return g_bytes_new_take(data, size);
}

char *text_size(uint64_t bytes)
{
    if (bytes >= GIB && bytes % GIB == 0)
        return g_strdup_printf("%luG", bytes / GIB);
    if (bytes >= 10 * GIB)
        return g_strdup_printf("%.1fG", (double)bytes / GIB);
    if (bytes >= MIB)
        return g_strdup_printf("%luM", bytes / MIB);
    return bytes >= 1024 ? g_strdup_printf("%luK", bytes / 1024) : g_strdup_printf("%luB", bytes);
}

char *text_timestamp(int64_t wall_ms)
{
    time_t seconds = wall_ms / 1000;
    struct tm parts;
    char text[32];

    strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    return g_strdup_printf("%s.%03dZ", text, (int)(wall_ms % 1000));
}

char *text_random_hex(size_t bytes)
{
    g_autofree uint8_t *random = g_malloc(bytes);
    char *text = g_malloc(2 * bytes + 1);

    io_random(random, bytes);
    io_hex(random, bytes, text);
    return text;
}

/* GLib's own UUIDs come from a generator that is not cryptographic. */
char *text_random_uuid(void)
{
    g_autofree char *hex = text_random_hex(16);
    char variant = "89ab"[g_ascii_xdigit_value(hex[16]) & 3];

    return g_strdup_printf("%.8s-%.4s-4%.3s-%c%.3s-%.12s", hex, hex + 8, hex + 13, variant,
                           hex + 17, hex + 20);
}

size_t text_whole_characters(const char *text, size_t size)
{
    const char *last = size ? g_utf8_find_prev_char(text, text + size) : NULL;

    if (last && *last && g_utf8_get_char_validated(last, text + size - last) == (gunichar)-2)
        return (size_t)(last - text);
    return size;
}
