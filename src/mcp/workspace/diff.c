#include "mcp/workspace/diff.h"

#include "base/filter.h"
#include "base/text.h"

#include <fcntl.h>

/* A name with a line break in it must not pass for lines of the diff. */
static char *label(const char *side, const char *path)
{
    g_autofree char *plain = g_strconcat(side, path, NULL);
    AUTO_JSON *text = json_string(plain);

    return strpbrk(plain, "\"\\\n\r\t") ? json_encode(text, JSON_ENCODE_ANY) : TAKE(plain);
}

static int render_one(const struct change *change, int cwd, GString *out, struct error *err)
{
    const struct version *before = change->before;
    const struct version *after = change->after;
    g_autofree char *old_name = label("a/", change->path);
    g_autofree char *new_name = label("b/", change->path);
    const char *const argv[] = { "diff",      "-u",
                                 "--label",   before ? old_name : "/dev/null",
                                 "--label",   after ? new_name : "/dev/null",
                                 "/dev/fd/0", "/dev/fd/3",
                                 NULL };
    const struct filter filter = {
        .argv = argv,
        .package = "diffutils",
        .cwd = cwd,
        .inputs = { before ? before->content : NULL, after ? after->content : NULL },
        .highest_status = 1,
    };
    g_autoptr(GBytes) hunks = filter_run(&filter, err);

    if (!hunks)
        return -1;
    g_string_append_printf(out, "diff --git %s %s\n", old_name, new_name);
    if (before && after && before->mode != after->mode)
        g_string_append_printf(out, "old mode %o\nnew mode %o\n", before->mode, after->mode);
    else if (before && !after)
        g_string_append_printf(out, "deleted file mode %o\n", before->mode);
    else if (!before && after)
        g_string_append_printf(out, "new file mode %o\n", after->mode);
    g_string_append_len(out, g_bytes_get_data(hunks, NULL), (gssize)g_bytes_get_size(hunks));
    return 0;
}

char *diff_render(const struct changes *changes, size_t most, bool *truncated, struct error *err)
{
    g_autoptr(GString) out = g_string_new(NULL);
    AUTO(closep) int root = open("/", O_PATH | O_CLOEXEC);

    for (guint i = 0; i < changes->list->len && out->len <= most; i++)
        if (render_one(&g_array_index(changes->list, struct change, i), root, out, err) < 0)
            return NULL;
    *truncated = out->len > most;
    if (*truncated)
        g_string_append(g_string_truncate(out, text_whole_characters(out->str, most)),
                        "\n[... the diff is cut here; give fewer paths to see the rest ...]\n");
    return g_utf8_make_valid(out->str, (gssize)out->len);
}
