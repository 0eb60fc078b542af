#include "mcp/workspace/walk.h"

#include "client/files.h"

#include <sys/stat.h>

enum { ENTRIES_MAX = 200000, BATCH_BYTES = 64 * 1024 };

struct walk {
    struct project *project;
    const struct baseline *baseline;
    json_t *found;
    json_t *skipped;
    json_t *folders; /* as a queue, of which `next` have been listed */
    size_t next;
    size_t seen;
};

void walk_skip(json_t *skipped, const char *path, const char *reason)
{
    json_array_append_new(skipped, json_pack("{s:s, s:s}", "path", path, "reason", reason));
}

static const char *relative_path(const json_t *entry)
{
    const char *path = json_get_text(entry, "path");

    if (!path || !g_str_has_prefix(path, WORKSPACE_PATH "/") || strlen(path) >= PATH_MAX)
        return NULL;

    g_autofree char *canonical = g_canonicalize_filename(path, "/");
    return strcmp(path, canonical) == 0 ? path + strlen(WORKSPACE_PATH "/") : NULL;
}

static mode_t mode_of(const json_t *entry)
{
    return (mode_t)json_get_int(json_object_get(entry, "ramet"), "mode");
}

static void take(struct walk *walk, json_t *entry)
{
    const char *path = relative_path(entry);
    mode_t mode = mode_of(entry);

    if (!json_get_flag(json_object_get(entry, "ramet"), "utf8"))
        walk_skip(walk->skipped, path, "its name or its link is not UTF-8");
    else if (S_ISDIR(mode))
        json_array_append(walk->folders, json_object_get(entry, "path"));
    else if (S_ISREG(mode) || S_ISLNK(mode))
        json_object_set(walk->found, path, entry);
    else
        walk_skip(walk->skipped, path, "it is neither a file nor a link");
}

static int take_all(struct walk *walk, const json_t *entries, struct error *err)
{
    g_autoptr(GPtrArray) questions = g_ptr_array_new_with_free_func(g_free);
    AUTO_JSON *unknown = json_array();
    json_t *entry;
    size_t i;

    if ((walk->seen += json_array_size(entries)) > ENTRIES_MAX)
        return error_set(err, ERROR_LIMIT,
                         WORKSPACE_PATH " has over %d entries that are not ignored", ENTRIES_MAX);
    json_array_foreach (entries, i, entry) {
        const char *path = relative_path(entry);
        bool folder = S_ISDIR(mode_of(entry));

        if (!path)
            return error_set(err, ERROR_INVALID,
                             "the guest listed a path that is not inside " WORKSPACE_PATH);
        if (project_path_is_git(path)) {
            walk_skip(walk->skipped, path, "nothing is written into .git");
        } else if (g_hash_table_contains(
                       folder ? walk->baseline->folders : walk->baseline->versions, path)) {
            take(walk, entry);
        } else {
            g_ptr_array_add(questions, g_strconcat(path, folder ? "/" : "", NULL));
            json_array_append(unknown, entry);
        }
    }
    if (questions->len == 0)
        return 0;

    g_autoptr(GHashTable) ignored = project_ignored(walk->project, questions, err);
    if (!ignored)
        return -1;
    json_array_foreach (unknown, i, entry)
        if (!g_hash_table_contains(ignored, questions->pdata[i]))
            take(walk, entry);
    return 0;
}

static json_t *next_batch(struct walk *walk)
{
    json_t *batch = json_array();

    for (size_t bytes = 0; bytes < BATCH_BYTES && walk->next < json_array_size(walk->folders);) {
        json_t *folder = json_array_get(walk->folders, walk->next++);

        bytes += json_string_length(folder) + sizeof(uint64_t);
        json_array_append(batch, folder);
    }
    return batch;
}

/* A level at a time, so that an ignored tree such as node_modules is never entered. */
json_t *walk_workspace(struct project *project, const struct baseline *baseline,
                       struct client *client, const struct target *target, json_t *skipped,
                       struct error *err)
{
    AUTO_JSON *found = json_object();
    AUTO_JSON *folders = json_pack("[s]", WORKSPACE_PATH);
    struct walk walk = { .project = project,
                         .baseline = baseline,
                         .found = found,
                         .skipped = skipped,
                         .folders = folders };

    while (walk.next < json_array_size(folders)) {
        AUTO_JSON *batch = next_batch(&walk);
        AUTO_JSON *entries = files_client_list(client, target, batch, err);

        if (!entries || take_all(&walk, entries, err) < 0)
            return NULL;
    }
    return TAKE(found);
}
