#include "image/oci/challenge.h"

#define BETWEEN " \t,"

/* Returns what follows the value. */
static const char *read_value(const char *at, GString *value)
{
    if (*at != '"') {
        g_string_append_len(value, at, (gssize)strcspn(at, BETWEEN));
        return at + value->len;
    }
    for (at++; *at && *at != '"'; at++) {
        at += at[0] == '\\' && at[1];
        g_string_append_c(value, *at);
    }
    return at + (*at == '"');
}

json_t *challenge_parse(const char *header)
{
    json_t *schemes = json_object();
    json_t *parameters = NULL;

    for (const char *at = header; *(at += strspn(at, BETWEEN));) {
        g_autofree char *word = g_ascii_strdown(at, (gssize)strcspn(at, BETWEEN "="));
        g_autoptr(GString) value = g_string_new(NULL);

        at += strlen(word);
        at += strspn(at, " \t");
        if (*at == '=') {
            at = read_value(at + 1 + strspn(at + 1, " \t"), value);
            json_object_set_new(parameters, word, json_text(value->str));
        } else {
            json_object_set_new(schemes, word, json_object());
            parameters = json_object_get(schemes, word);
        }
    }
    return schemes;
}
