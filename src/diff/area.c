#include "diff/area.h"

#include "base/tenant.h"

#include <limits.h>
#include <string.h>

void diff_file_clear(struct diff_file *file)
{
    g_clear_pointer(&file->bytes, g_bytes_unref);
}

bool diff_path_is_within(const char *path, const char *folder)
{
    size_t length = folder[1] ? strlen(folder) : 0;

    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

static int blame(const struct diff_side *side, struct error *err)
{
    return error_wrap(err, "read %s", tenant_unqualified(json_get_text(side->facts, "name")));
}

static int malformed(const struct diff_side *side, struct error *err)
{
    error_fill(err, ERROR_DAMAGED, 0, "its guest's agent broke the protocol");
    return blame(side, err);
}

/* `out` borrows from the result. */
static GBytes *ask(struct diff_side *side, const char *const *argv, const struct writer *input,
                   int hangup_fd, struct reader *out, struct error *err)
{
    g_autoptr(GBytes) bytes = g_bytes_new_static(input->data, input->size);
    GBytes *output = side->run(side, argv, bytes, hangup_fd, err);

    *out = (struct reader){ 0 };
    if (output)
        out->data = g_bytes_get_data(output, &out->size);
    else
        blame(side, err);
    return output;
}

int diff_area_resolve(struct diff_side *side, GPtrArray *paths, int hangup_fd, struct error *err)
{
    AUTO(writer_clear) struct writer input = { 0 };
    struct reader reader;
    guint count = paths->len;

    put_u32(&input, count);
    for (guint i = 0; i < count; i++)
        put_text(&input, paths->pdata[i]);

    g_autoptr(GBytes) output =
        ask(side, (const char *[]){ "diff-resolve", NULL }, &input, hangup_fd, &reader, err);
    if (!output)
        return -1;
    if (get_u32(&reader) != count)
        return malformed(side, err);
    for (guint i = 0; i < count; i++) {
        const char *path = get_text(&reader);

        if (path[0] != '/' || strlen(path) >= PATH_MAX)
            return malformed(side, err);
        g_ptr_array_add(paths, g_strdup(path));
    }
    return 0;
}

/* A path goes into a patch, so it must not lead out of the tree that the patch is applied to. */
static bool is_plain(const GString *path)
{
    const char *name = strrchr(path->str, '/');

    return path->str[0] == '/' && path->len < PATH_MAX && name[1] && strcmp(name, "/.") != 0 &&
           strcmp(name, "/..") != 0 && !strstr(path->str, "//") && !strstr(path->str, "/./") &&
           !strstr(path->str, "/../");
}

static bool was_asked_for(const struct diff_area *area, const char *const *filters,
                          const char *path)
{
    while (*filters && !diff_path_is_within(path, *filters))
        filters++;
    return *filters && diff_path_is_within(path, area->path);
}

static int read_list(const struct diff_area *area, const char *const *filters,
                     struct reader *reader, GTree *stamps, struct error *err)
{
    g_autoptr(GString) path = g_string_new(NULL);
    uint64_t bytes = 0;

    while (reader->size > 0) {
        uint32_t common = get_u32(reader);
        const char *rest = get_text(reader);
        uint64_t stamp = get_u64(reader);

        if (reader->bad || common > path->len)
            return malformed(area->side, err);
        g_string_append(g_string_truncate(path, common), rest);
        if (!is_plain(path) || !was_asked_for(area, filters, path->str))
            return malformed(area->side, err);
        g_tree_insert(stamps, g_strdup(path->str), g_memdup2(&stamp, sizeof(stamp)));
        bytes += path->len;
        if (g_tree_nnodes(stamps) > DIFF_MAX_PATHS || bytes > DIFF_PATHS_MAX_BYTES) {
            error_fill(err, ERROR_LIMIT, 0, "it has too many paths; name the ones to compare");
            return blame(area->side, err);
        }
    }
    return 0;
}

static int compare_paths(const void *a, const void *b, void *data)
{
    (void)data;
    return strcmp(a, b);
}

GTree *diff_area_list(const struct diff_area *area, const char *const *filters, bool all,
                      struct error *err)
{
    g_autoptr(GTree) stamps = g_tree_new_full(compare_paths, NULL, g_free, g_free);
    const char *const argv[] = { "diff-list", area->path, area->key, all ? "all" : "changes",
                                 NULL };
    AUTO(writer_clear) struct writer input = { 0 };
    struct reader reader;

    if (area->is_lower)
        return TAKE(stamps);
    put_texts(&input, area->mounts);
    put_texts(&input, filters);

    g_autoptr(GBytes) output = ask(area->side, argv, &input, area->hangup_fd, &reader, err);
    return output && read_list(area, filters, &reader, stamps, err) == 0 ? TAKE(stamps) : NULL;
}

static bool read_file(struct reader *reader, uint64_t most_bytes, struct diff_file *file)
{
    size_t size = 0;

    diff_file_clear(file);
    file->mode = get_u32(reader);
    file->uid = get_u32(reader);
    file->gid = get_u32(reader);
    file->size = get_u64(reader);
    file->attributes = get_u64(reader);
    file->made_by_ramet = get_u8(reader);

    const void *bytes = get_bytes(reader, &size);
    file->bytes = g_bytes_new(bytes, MIN(size, most_bytes));
    return !reader->bad && size <= most_bytes && file->size <= INT64_MAX;
}

int diff_area_look(const struct diff_area *area, enum diff_look wanted, const GArray *questions,
                   struct error *err)
{
    const char *const argv[] = { "diff-look", area->path, area->key,
                                 area->is_lower ? "lower" : "now", NULL };
    const struct diff_question *list = (const void *)questions->data;
    AUTO(writer_clear) struct writer input = { 0 };
    struct reader reader;

    if (questions->len == 0)
        return 0;
    put_texts(&input, area->mounts);
    put_u8(&input, (uint8_t)wanted);
    for (guint i = 0; i < questions->len; i++) {
        put_text(&input, list[i].path);
        put_u64(&input, list[i].size);
    }

    g_autoptr(GBytes) output = ask(area->side, argv, &input, area->hangup_fd, &reader, err);
    if (!output)
        return -1;
    for (guint i = 0; i < questions->len; i++)
        if (!read_file(&reader, wanted == LOOK_CONTENTS ? list[i].size : DIFF_DIGEST_BYTES,
                       list[i].answer))
            return malformed(area->side, err);
    return reader.size > 0 ? malformed(area->side, err) : 0;
}
