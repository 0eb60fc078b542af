#include "base/unified_diff.h"

#include "base/text.h"

#include <string.h>
#include <sys/stat.h>

enum { OBJECT_ID_DIGITS = 7 };

int unified_diff_split(struct patch_pair pair, struct patch_pair parts[2])
{
    parts[0] = parts[1] = pair;
    if (!pair.before.mode || !pair.after.mode ||
        S_ISLNK(pair.before.mode) == S_ISLNK(pair.after.mode))
        return 1;
    parts[0].after = parts[1].before = (struct patch_file){ 0 };
    return 2;
}

char *unified_diff_quote(const char *path, const char *also)
{
    g_autofree char *printable = text_printable(path, -1);

    if (strcmp(printable, path) == 0 && !strpbrk(path, "\"\\\n\t") && !strpbrk(path, also))
        return g_strdup(path);

    g_autofree char *escaped = g_strescape(path, NULL);
    return g_strconcat("\"", escaped, "\"", NULL);
}

/* Without hunks, GNU patch finds a name with a space only if that is quoted. */
static char *label(const char *side, const char *path)
{
    g_autofree char *plain = g_strconcat(side, path, NULL);

    return unified_diff_quote(plain, " ");
}

static mode_t git_mode(mode_t mode)
{
    return !mode ? 0 : S_ISLNK(mode) ? S_IFLNK : S_IFREG | (mode & S_IXUSR ? 0755 : 0644);
}

/* GNU patch tells an empty file from none by this id. */
static void append_object_id(GString *out, const struct patch_file *file)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA1);
    size_t size = 0;
    const void *data = file->contents ? g_bytes_get_data(file->contents, &size) : NULL;
    g_autofree char *head = g_strdup_printf("blob %zu", size);

    g_checksum_update(sum, (const guchar *)head, (gssize)strlen(head) + 1);
    g_checksum_update(sum, data, (gssize)size);
    g_string_append_len(out, file->mode ? g_checksum_get_string(sum) : "0000000", OBJECT_ID_DIGITS);
}

void unified_diff_append(GString *out, const struct patch_pair *part, const char *printed,
                         size_t size)
{
    mode_t before = git_mode(part->before.mode);
    mode_t after = git_mode(part->after.mode);
    g_autofree char *old_name = label("a/", part->path);
    g_autofree char *new_name = label("b/", part->path);

    if (before == after && size == 0)
        return;
    g_string_append_printf(out, "diff --git %s %s\n", old_name, new_name);
    if (!before)
        g_string_append_printf(out, "new file mode %o\n", after);
    else if (!after)
        g_string_append_printf(out, "deleted file mode %o\n", before);
    else if (before != after)
        g_string_append_printf(out, "old mode %o\nnew mode %o\n", before, after);
    if (before && after && size == 0)
        return;

    g_string_append(out, "index ");
    append_object_id(out, &part->before);
    g_string_append(out, "..");
    append_object_id(out, &part->after);
    if (before == after)
        g_string_append_printf(out, " %o", after);
    g_string_append_c(out, '\n');
    if (size == 0)
        return;

    const char *hunks = memmem(printed, size, "\n@@ ", strlen("\n@@ "));
    const char *from = before ? old_name : "/dev/null";
    const char *to = after ? new_name : "/dev/null";
    if (!hunks) {
        g_string_append_printf(out, "Binary files %s and %s differ\n", from, to);
        return;
    }
    g_string_append_printf(out, "--- %s\n+++ %s", from, to);
    g_string_append_len(out, hunks, printed + size - hunks);
}
