#include "cli/dockerignore.h"

#include "base/scope.h"
#include "base/text.h"

#define WILDCARDS "*?[\\"

struct pattern {
    GRegex *regex;
    bool keeps;    /* It began with "!". */
    char *literal; /* Its start, up to the first wildcard. */
};

static void pattern_free(void *data)
{
    struct pattern *pattern = data;

    g_clear_pointer(&pattern->regex, g_regex_unref);
    g_free(pattern->literal);
    g_free(pattern);
}

/* A pattern that matches a folder also matches all that is in it. */
static GRegex *compile(const char *glob)
{
    g_autoptr(GString) regex = g_string_new("^");
    bool in_class = false;

    for (const char *at = glob; *at; at++) {
        if (at[0] == '\\' && at[1]) {
            g_string_append_printf(regex, g_ascii_ispunct(at[1]) ? "\\%c" : "%c", at[1]);
            at++;
        } else if (in_class || *at == '[') {
            g_string_append_c(regex, *at);
            in_class = *at != ']';
        } else if (g_str_has_prefix(at, "**")) {
            /* Docker takes "**TEXT" for any path with that ending. */
            bool is_suffix = at == glob && at[2] != '/' && !strpbrk(at + 2, WILDCARDS);

            at += at[2] == '/' ? 2 : 1;
            g_string_append(regex, at[1] && !is_suffix ? "(.*/)?" : ".*");
        } else if (*at == '*' || *at == '?') {
            g_string_append(regex, *at == '*' ? "[^/]*" : "[^/]");
        } else {
            g_string_append_printf(regex, g_ascii_ispunct(*at) ? "\\%c" : "%c", *at);
        }
    }
    g_string_append(regex, "(/|\\z)");
    return in_class ? NULL : g_regex_new(regex->str, G_REGEX_DOTALL, 0, NULL);
}

GPtrArray *dockerignore_parse(GBytes *file, struct error *err)
{
    g_autoptr(GPtrArray) patterns = g_ptr_array_new_with_free_func(pattern_free);
    g_auto(GStrv) lines = text_lines(file, err);

    for (int i = 0; lines && lines[i]; i++) {
        bool keeps = lines[i][0] == '!';
        g_autofree char *rooted = g_strconcat("/./", g_strchug(lines[i] + keeps), NULL);
        g_autofree char *clean = g_canonicalize_filename(rooted, NULL);

        if (lines[i][0] == '#' || !clean[1])
            continue;

        struct pattern *pattern = g_new(struct pattern, 1);
        *pattern = (struct pattern){ compile(clean + 1), keeps,
                                     g_strndup(clean + 1, strcspn(clean + 1, WILDCARDS)) };
        g_ptr_array_add(patterns, pattern);
        if (!pattern->regex) {
            error_set(err, ERROR_INVALID, "line %d is not a proper pattern", i + 1);
            return NULL;
        }
    }
    return lines ? TAKE(patterns) : NULL;
}

/* The last pattern that matches decides. A later exception may still keep part of a folder. */
enum tree_choice dockerignore_choose(void *patterns, const char *path)
{
    const GPtrArray *all = patterns;
    g_autofree char *name = g_utf8_make_valid(path, -1);
    g_autofree char *folder = g_strconcat(name, "/", NULL);
    enum tree_choice if_ignored = TREE_SKIP;

    for (guint i = all->len; i-- > 0;) {
        const struct pattern *pattern = all->pdata[i];

        if (g_regex_match(pattern->regex, name, 0, NULL))
            return pattern->keeps ? TREE_KEEP : if_ignored;
        if (pattern->keeps && (g_str_has_prefix(pattern->literal, folder) ||
                               g_str_has_prefix(folder, pattern->literal)))
            if_ignored = TREE_SEARCH;
    }
    return TREE_KEEP;
}
