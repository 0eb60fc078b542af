#include "mcp/workspace/changes.h"

#include "base/filter.h"
#include "base/text.h"
#include "base/unified_diff.h"
#include "client/data_plane.h"
#include "mcp/workspace/baseline.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { CHANGES_MAX = 10000, CHANGED_MAX_BYTES = 256 * 1024 * 1024 };

struct search {
    const struct baseline *baseline;
    struct client *client;
    const struct target *target;
    struct changes *changes;
    size_t room;
};

static void change_clear(void *data)
{
    struct change *change = data;

    g_free(change->path);
    version_unrefp(&change->before);
    version_unrefp(&change->after);
}

bool changes_is_wanted(const json_t *only, const char *path)
{
    g_autofree char *whole = g_strconcat(WORKSPACE_PATH "/", path, "/", NULL);

    for (size_t i = 0; i < json_array_size(only); i++) {
        g_autofree char *wanted =
            g_canonicalize_filename(json_string_value(json_array_get(only, i)), WORKSPACE_PATH);

        if (g_str_has_prefix(whole, wanted) && whole[strlen(wanted)] == '/')
            return true;
    }
    return !only;
}

/* ".." is allowed only at the start of the target, where no other link can change its meaning. */
static bool link_stays_inside(const char *path, const char *link)
{
    g_auto(GStrv) parts = g_strsplit(link, "/", -1);
    const char *folder = strchr(path, '/');
    char **part = parts;

    for (; *part && folder && strcmp(*part, "..") == 0; part++)
        folder = strchr(folder + 1, '/');
    return link[0] != '\0' && link[0] != '/' && !g_strv_contains((const char *const *)part, "..") &&
           !project_path_is_git(link);
}

/* A HEAD file can make its folder a repository, whose settings can have git run any command. */
static bool is_git_head(const char *path, const struct version *version)
{
    g_autofree char *name = g_path_get_basename(path);
    size_t size;
    const char *data = g_bytes_get_data(version->content, &size);
    g_autofree char *start = g_strndup(size ? data : "", MIN(size, 40));

    return g_ascii_strcasecmp(name, "HEAD") == 0 &&
           (S_ISLNK(version->mode) || g_str_has_prefix(start, "ref:") ||
            strspn(start, "0123456789abcdefABCDEF") == 40);
}

static GBytes *fetch(struct search *search, const json_t *entry, struct error *err)
{
    const char *path = json_get_text(entry, "path");
    uint64_t size = (uint64_t)json_get_int(entry, "size");
    g_autoptr(GBytes) content = size > search->room
                                    ? NULL
                                    : client_file_read(search->client, search->target, path, size,
                                                       0, search->room + 1, err);

    if (size > search->room || (content && g_bytes_get_size(content) > search->room)) {
        error_set(err, ERROR_LIMIT,
                  "with %s, the changed files are over the limit of 256M; give fewer paths", path);
        return NULL;
    }
    return TAKE(content);
}

static int add(struct search *search, const char *path, struct version *after, struct error *err)
{
    struct change change = {
        .path = g_strdup(path),
        .before = version_ref(g_hash_table_lookup(search->baseline->versions, path)),
        .after = version_ref(after),
    };

    search->room -= after ? MIN(g_bytes_get_size(after->content), search->room) : 0;
    if (g_array_append_val(search->changes->list, change)->len > CHANGES_MAX)
        return error_set(err, ERROR_LIMIT, "over %d files have changed; give fewer paths",
                         CHANGES_MAX);
    return 0;
}

static int compare(struct search *search, const char *path, const json_t *entry, struct error *err)
{
    const struct version *before = g_hash_table_lookup(search->baseline->versions, path);
    const json_t *own = json_object_get(entry, "ramet");
    const char *stamp = json_get_text(own, "stamp");
    const char *link = json_get_text(own, "link");
    mode_t mode = (mode_t)json_get_int(own, "mode");

    if (before && g_strcmp0(before->stamp, stamp) == 0)
        return 0;

    GBytes *content = S_ISLNK(mode) ? g_bytes_new(link, strlen(link)) : fetch(search, entry, err);
    if (!content)
        return -1;

    AUTO(version_unrefp) struct version *after = version_new(mode, content, stamp);
    if (version_equal(before, after))
        return 0;
    if (S_ISLNK(mode) && !link_stays_inside(path, link))
        walk_skip(search->changes->skipped, path, "it is a link that may lead out of the project");
    else if (is_git_head(path, after))
        walk_skip(search->changes->skipped, path, "it would make its folder a git repository");
    else
        return add(search, path, after, err);
    return 0;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct change *)a)->path, ((const struct change *)b)->path);
}

int changes_find(struct project *project, const struct baseline *baseline, struct client *client,
                 const struct target *target, const json_t *only, struct changes *out,
                 struct error *err)
{
    struct search search = { .baseline = baseline,
                             .client = client,
                             .target = target,
                             .changes = out,
                             .room = CHANGED_MAX_BYTES };
    g_autoptr(GList) known = g_hash_table_get_keys(baseline->versions);
    const char *path;
    json_t *entry;

    out->list = g_array_new(FALSE, FALSE, sizeof(struct change));
    g_array_set_clear_func(out->list, change_clear);
    out->skipped = json_array();

    AUTO_JSON *found = walk_workspace(project, baseline, client, target, out->skipped, err);
    if (!found)
        return -1;
    json_object_foreach (found, path, entry)
        if (changes_is_wanted(only, path) && compare(&search, path, entry, err) < 0)
            return -1;
    for (const GList *item = known; item; item = item->next)
        if (!json_object_get(found, item->data) && changes_is_wanted(only, item->data) &&
            add(&search, item->data, NULL, err) < 0)
            return -1;
    g_array_sort(out->list, compare_paths);
    return 0;
}

void changes_clear(struct changes *changes)
{
    g_clear_pointer(&changes->list, g_array_unref);
    json_decref(changes->skipped);
}

json_t *changes_describe(const struct changes *changes)
{
    json_t *views = json_array();

    for (guint i = 0; i < changes->list->len; i++) {
        const struct change *change = &g_array_index(changes->list, struct change, i);

        json_array_append_new(views, json_pack("{s:s, s:s}", "path", change->path, "change",
                                               !change->before ? "added"
                                               : change->after ? "modified"
                                                               : "deleted"));
    }
    return views;
}

struct baseline *changes_onto(const struct changes *changes, const struct baseline *baseline)
{
    struct baseline *next = baseline_copy(baseline);

    for (guint i = 0; i < changes->list->len; i++) {
        const struct change *change = &g_array_index(changes->list, struct change, i);

        if (change->after)
            baseline_add(next, change->path, version_ref(change->after));
        else
            g_hash_table_remove(next->versions, change->path);
    }
    return next;
}

static struct patch_file file_of(const struct version *version)
{
    return version ? (struct patch_file){ version->mode, version->content }
                   : (struct patch_file){ 0 };
}

static int render_one(const struct change *change, int cwd, GString *out, struct error *err)
{
    const struct patch_pair pair = { change->path, file_of(change->before),
                                     file_of(change->after) };
    struct patch_pair parts[2];

    for (int i = 0, count = unified_diff_split(pair, parts); i < count; i++) {
        const struct filter filter = {
            .argv = (const char *[]){ "diff", "-u", "/dev/fd/0", "/dev/fd/3", NULL },
            .package = "diffutils",
            .cwd = cwd,
            .inputs = { parts[i].before.contents, parts[i].after.contents },
            .highest_status = 1,
        };
        g_autoptr(GBytes) printed = filter_run(&filter, err);

        if (!printed)
            return -1;
        unified_diff_append(out, &parts[i], g_bytes_get_data(printed, NULL),
                            g_bytes_get_size(printed));
    }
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
