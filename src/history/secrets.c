#include "history/secrets.h"

#include "base/secret_search.h"

enum { SHORTEST = 4 };

/* Passwords and tokens that ramet was never told of: in assignments, headers and URLs. */
#define FORMS                                                                                \
    "(?:(?:[_-]key|apikey|token|secret|passw(?:or)?d|signature)=[\"']?|authorization: \\w+ " \
    "|(?:api-key|access-token): |://[^\\s/:@]{0,99}:(?=[^\\s/@]{1,256}@))\\K[^\\s\"'&@$]"    \
    "[^\\s\"'&@]*|\\be2b_[0-9a-f]{20,}"

/* A text's value is [name, how many of its first bytes stay]. */
static void add_text(json_t *set, const char *name, const char *text, size_t size, size_t shown)
{
    json_object_deln(set, text, size); /* so that it becomes the newest */
    json_object_setn_new_nocheck(set, text, size,
                                 json_pack("[o, I]", json_text(name), (json_int_t)shown));
}

/* The last piece of a long line overlaps the one before it, so that none is short. */
static void add_line(json_t *set, const char *name, const char *line, size_t size)
{
    while (size > 0 && g_ascii_isspace(line[size - 1]))
        size--;
    for (; size > 0 && g_ascii_isspace(*line); size--)
        line++;

    size_t piece = MIN(size, SECRETS_REACH);
    for (size_t at = 0; size >= SHORTEST && at < size; at += piece)
        add_text(set, name, line + MIN(at, size - piece), piece, 0);
}

void secrets_add(json_t *set, const char *name, const char *value, size_t size)
{
    g_autofree char *short_name = g_strndup(name, SECRETS_REACH / 4);

    for (size_t start = 0, end = 0; end <= size; end++) {
        if (end < size && value[end] != '\n' && value[end] != '\0')
            continue;
        add_line(set, short_name, value + start, end - start);
        start = end + 1;
    }
}

/* To hide each "1" or "root" would leave little to read, and each command names its user anyway. */
static bool is_commonplace(const char *name, const char *value)
{
    static const char *const names[] = {
        "HOME", "LOGNAME", "OLDPWD", "PWD", "SHELL", "USER", NULL
    };

    return strlen(value) < SHORTEST || g_ascii_strcasecmp(value, "true") == 0 ||
           g_ascii_strcasecmp(value, "false") == 0 || g_strv_contains(names, name);
}

void secrets_add_variables(json_t *set, const json_t *variables)
{
    const char *name;
    json_t *value;

    json_object_foreach ((json_t *)variables, name, value) {
        const char *text = json_string_value(value);

        if (!text || !*text)
            continue;

        g_autofree char *assignment =
            is_commonplace(name, text) ? g_strconcat(name, "=", text, NULL) : NULL;
        if (assignment && strlen(assignment) <= SECRETS_REACH)
            add_text(set, name, assignment, strlen(assignment), strlen(name) + 1);
        else
            secrets_add(set, name, text, strlen(text));
    }
}

void secrets_limit(json_t *set, size_t count)
{
    while (json_object_size(set) > count)
        json_object_del(set, json_object_iter_key(json_object_iter(set)));
}

static void *compile_forms(void *unused G_GNUC_UNUSED)
{
    return g_regex_new(FORMS, G_REGEX_RAW | G_REGEX_CASELESS, 0, NULL);
}

/* `names` has, for each byte of `text`, the name of the secret that it belongs to. */
static void find_forms(const char *text, size_t size, const char **names)
{
    static GOnce forms = G_ONCE_INIT;
    g_autoptr(GMatchInfo) match = NULL;
    int start;
    int end;

    g_regex_match_full(g_once(&forms, compile_forms, NULL), text, (gssize)size, 0, 0, &match, NULL);
    for (; g_match_info_matches(match); g_match_info_next(match, NULL))
        for (g_match_info_fetch_pos(match, 0, &start, &end); start < end; start++)
            names[start] = "hidden";
}

static void find_set(const json_t *set, const char *text, size_t size, const char **names)
{
    const char *secret;
    json_t *value;

    json_object_foreach ((json_t *)set, secret, value) {
        size_t length = strlen(secret);

        for (const char *at = text;
             (at = secret_search(at, size - (size_t)(at - text), secret, length)); at++)
            for (size_t i = (size_t)json_integer_value(json_array_get(value, 1)); i < length; i++)
                names[(size_t)(at - text) + i] = json_string_value(json_array_get(value, 0));
    }
}

json_t *secrets_hide(const json_t *const *sets, const char *text, size_t size, size_t start,
                     size_t end)
{
    if (start >= end)
        return json_string("");
    size = MIN(size, end + SECRETS_REACH);

    g_autofree const char **names = g_new0(const char *, size);
    g_autoptr(GString) hidden = g_string_sized_new(end - start);

    find_forms(text, size, names);
    for (; *sets; sets++)
        find_set(*sets, text, size, names);
    for (size_t i = start; i < end; i++)
        if (!names[i])
            g_string_append_c(hidden, text[i]);
        else if (i == start || g_strcmp0(names[i], names[i - 1]) != 0)
            g_string_append_printf(hidden, "${%s}", names[i]);

    g_autofree char *valid = g_utf8_make_valid(hidden->str, (gssize)hidden->len);
    return json_string(valid);
}

json_t *secrets_hide_in_host(const json_t *const *sets, const char *host)
{
    AUTO_JSON *found = json_object();
    const char *secret;
    json_t *value;

    for (; *sets; sets++) {
        json_object_foreach ((json_t *)*sets, secret, value) {
            g_autofree char *lower = g_ascii_strdown(secret, -1);
            const char *at = secret_search(host, strlen(host), lower, strlen(lower));

            if (at)
                json_object_setn_nocheck(found, at, strlen(secret), value);
        }
    }
    return secrets_hide((const json_t *const[]){ found, NULL }, host, strlen(host), 0,
                        strlen(host));
}
