#include "config/setting.h"

#include "base/scope.h"
#include "base/text.h"

int setting_parse_count(const char *text, void *out, struct error *err)
{
    return text_parse_count(text, 1, 100000, out, err);
}

int setting_parse_timeout(const char *text, void *out, struct error *err)
{
    if (text_parse_duration(text, out, err) < 0)
        return -1;
    return *(int64_t *)out > 0 ? 0
                               : error_set(err, ERROR_INVALID, "the time must be more than zero");
}

int setting_parse_size(const char *text, void *out, struct error *err)
{
    uint64_t bytes = 0;

    if (strcmp(text, "0") != 0 && text_parse_size(text, &bytes, err) < 0)
        return -1;
    *(int64_t *)out = (int64_t)bytes;
    return 0;
}

int setting_parse_switch(const char *text, void *out, struct error *err)
{
    static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (g_ascii_strcasecmp(text, words[i]) == 0) {
            *(int64_t *)out = (int64_t)i % 2;
            return 0;
        }
    }
    return error_set(err, ERROR_INVALID, "'%.100s' is neither true nor false", text);
}

int setting_parse_either(const char *text, const char *no, const char *yes, void *out,
                         struct error *err)
{
    *(int64_t *)out = g_ascii_strcasecmp(text, yes) == 0;
    if (*(int64_t *)out || g_ascii_strcasecmp(text, no) == 0)
        return 0;
    return error_set(err, ERROR_INVALID, "'%.100s' is neither %s nor %s", text, no, yes);
}

int setting_parse_network_mode(const char *text, void *out, struct error *err)
{
    return setting_parse_either(text, "none", "public", out, err);
}

int setting_parse_text(const char *text, void *out, struct error *err)
{
    if (!*text)
        return error_set(err, ERROR_INVALID, "the value is empty");
    *(char **)out = g_strdup(text);
    return 0;
}

int setting_parse_file(const char *text, void *out, struct error *err)
{
    return text[0] == '/' ? setting_parse_text(text, out, err)
                          : error_set(err, ERROR_INVALID, "write an absolute path");
}
