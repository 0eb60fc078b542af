#include "template/expand.h"

#define NAME_START G_CSET_A_2_Z G_CSET_a_2_z "_"

enum { DEPTH_MAX = 16, RESULT_MAX_BYTES = 128 * 1024 };

struct expansion {
    const char *at;
    const json_t *variables;
    GString *out;
    struct error *err;
};

static int expand_until(struct expansion *expansion, char end, int depth);

/* Returns its value, or NULL if it is not set. */
static const char *read_name(struct expansion *expansion)
{
    g_autofree char *name =
        g_strndup(expansion->at, strspn(expansion->at, NAME_START G_CSET_DIGITS));

    expansion->at += strlen(name);
    return json_get_text(expansion->variables, name);
}

/* From after the brace. */
static int expand_braces(struct expansion *expansion, int depth)
{
    const char *start = expansion->at;
    const char *value = read_name(expansion);
    bool named = expansion->at > start;
    bool colon = *expansion->at == ':';
    char operation = expansion->at[colon];
    size_t before = expansion->out->len;

    if (!named || !(operation == '-' || operation == '+' || (operation == '}' && !colon)))
        return error_set(
            expansion->err, ERROR_UNSUPPORTED,
            "ramet cannot expand '${%.40s'; it has ${NAME}, ${NAME:-WORD} and ${NAME:+WORD}",
            start);
    expansion->at += colon + (operation != '}');
    if (expand_until(expansion, '}', depth + 1) < 0)
        return -1;
    expansion->at++;

    bool set = value && (!colon || *value);
    if (operation == '+' ? !set : set)
        g_string_truncate(expansion->out, before);
    if (operation != '+' && set)
        g_string_append(expansion->out, value);
    return 0;
}

static int expand_until(struct expansion *expansion, char end, int depth)
{
    if (depth > DEPTH_MAX)
        return error_set(expansion->err, ERROR_INVALID, "variables are nested more than %d deep",
                         DEPTH_MAX);
    while (*expansion->at != end) {
        const char *at = expansion->at++;

        if (!*at)
            return error_set(expansion->err, ERROR_INVALID, "a ${ has no }");
        if (at[0] == '$' && at[1] == '{') {
            expansion->at++;
            if (expand_braces(expansion, depth) < 0)
                return -1;
        } else if (at[0] == '$' && at[1] && strchr(NAME_START, at[1])) {
            const char *value = read_name(expansion);

            g_string_append(expansion->out, value ? value : "");
        } else {
            g_string_append_c(expansion->out,
                              at[0] == '\\' && at[1] == '$' ? *expansion->at++ : *at);
        }
        if (expansion->out->len > RESULT_MAX_BYTES)
            return error_set(expansion->err, ERROR_INVALID, "a value may be %d bytes long",
                             RESULT_MAX_BYTES);
    }
    return 0;
}

char *expand_variables(const char *text, const json_t *variables, struct error *err)
{
    g_autoptr(GString) out = g_string_new(NULL);
    struct expansion expansion = { .at = text, .variables = variables, .out = out, .err = err };

    return expand_until(&expansion, '\0', 0) < 0 ? NULL : g_string_free(TAKE(out), FALSE);
}
