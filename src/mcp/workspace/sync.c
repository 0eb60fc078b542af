#include "mcp/workspace/sync.h"

#include "client/data_plane.h"
#include "mcp/guest_script.h"
#include "mcp/workspace/changes.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { ARGUMENTS_MAX_BYTES = 64 * 1024 };

struct sync {
    const struct sync_request *request;
    struct synced *out;
    json_t *deleted; /* The set of paths that have gone from the project. */
    json_t *written; /* The set of paths that are new or different there. */
    json_t *found;   /* The guest's entries, less those that will be removed. */
};

/* Runs `text` in the workspace, on as many of the set `paths` at a time as a command can have. */
static int run_on_each(struct client *client, const struct target *target, const char *text,
                       json_t *paths, struct error *err)
{
    for (void *next = json_object_iter(paths); next;) {
        AUTO_JSON *some = json_array();
        const struct guest_script script = { .text = text, .arguments = some, .as_root = true };

        for (size_t bytes = 0; next && bytes < ARGUMENTS_MAX_BYTES;
             next = json_object_iter_next(paths, next)) {
            bytes += strlen(json_object_iter_key(next)) + sizeof(char *);
            json_array_append_new(some, json_string(json_object_iter_key(next)));
        }
        if (guest_script_run(client, target, &script, err) < 0)
            return error_wrap(err, "delete files in " WORKSPACE_PATH);
    }
    return 0;
}

/* Returns the set of all folders above the set `paths`. */
static json_t *folders_of(json_t *paths)
{
    json_t *folders = json_object();
    const char *path;
    json_t *value;

    json_object_foreach (paths, path, value)
        for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
            json_object_setn_new(folders, path, (size_t)(slash - path), json_true());
    return folders;
}

/* Removes a set of files from the guest, and the folders that this empties. */
static int remove_files(struct client *client, const struct target *target, json_t *paths,
                        struct error *err)
{
    AUTO_JSON *folders = folders_of(paths);

    if (run_on_each(client, target, "cd " WORKSPACE_PATH " && rm -f -- \"$@\"", paths, err) < 0)
        return -1;
    return run_on_each(client, target, "cd " WORKSPACE_PATH " && rmdir -p -- \"$@\" || :", folders,
                       err);
}

int sync_remove_leftovers(struct project *project, struct client *client,
                          const struct target *target, struct error *err)
{
    AUTO(baseline_unrefp) struct baseline *empty = baseline_new();
    AUTO_JSON *workspace = client_file_stat(client, target, WORKSPACE_PATH, err);

    if (!workspace)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;

    AUTO_JSON *found = walk_workspace(project, empty, client, target, NULL, err);
    g_autoptr(GPtrArray) paths = found ? project_list(project, err) : NULL;
    if (!paths)
        return -1;
    for (guint i = 0; i < paths->len; i++)
        json_object_del(found, paths->pdata[i]);
    return remove_files(client, target, found, err);
}

static struct version *baseline_version(const struct sync *sync, const char *path)
{
    return g_hash_table_lookup(sync->request->baseline->versions, path);
}

static bool is_utf8(const char *path, const struct version *version)
{
    size_t size;
    const char *data = g_bytes_get_data(version->content, &size);

    return g_utf8_validate(path, -1, NULL) &&
           (!S_ISLNK(version->mode) || g_utf8_validate_len(data, size, NULL));
}

static int note_if_written(struct sync *sync, const char *path, struct error *err)
{
    AUTO(version_unrefp) struct version *now = version_read(sync->request->project, path, err);

    if (!now)
        return err->errnum == ENOENT || err->errnum == ELOOP ? 0 : -1;
    if (!is_utf8(path, now)) {
        g_autofree char *shown = g_utf8_make_valid(path, -1);

        walk_skip(sync->out->skipped, shown, "its name or its link is not UTF-8");
    } else if (!version_equal(now, baseline_version(sync, path))) {
        json_object_set_new(sync->written, path, json_true());
    }
    return 0;
}

/* A file that the project has come to ignore is not gone, so the guest keeps its copy. */
static bool is_gone(const struct project *project, const char *path)
{
    AUTO(closep) int place = project_open_path(project, path, O_PATH | O_NOFOLLOW);
    struct stat status;

    return place < 0 ? errno == ENOENT || errno == ENOTDIR || errno == ELOOP
                     : fstat(place, &status) == 0 && S_ISDIR(status.st_mode);
}

static int find_project_changes(struct sync *sync, struct error *err)
{
    const struct sync_request *request = sync->request;
    G_GNUC_UNUSED g_autoptr(GRWLockReaderLocker) reading =
        g_rw_lock_reader_locker_new(&request->project->contents);
    g_autoptr(GPtrArray) paths = project_list(request->project, err);
    g_autoptr(GList) known =
        g_list_sort(g_hash_table_get_keys(request->baseline->versions), (GCompareFunc)strcmp);

    if (!paths)
        return -1;
    for (guint i = 0; i < paths->len; i++)
        if (changes_is_wanted(request->only, paths->pdata[i]) &&
            note_if_written(sync, paths->pdata[i], err) < 0)
            return -1;
    for (const GList *item = known; item; item = item->next)
        if (changes_is_wanted(request->only, item->data) && is_gone(request->project, item->data))
            json_object_set_new(sync->deleted, item->data, json_true());
    return 0;
}

/* The walk must see each path that will be written, even one that git would ignore. */
static json_t *list_guest(const struct sync *sync, struct error *err)
{
    const struct sync_request *request = sync->request;
    AUTO(baseline_unrefp) struct baseline *known = baseline_copy(request->baseline);
    const char *path;
    json_t *value;

    json_object_foreach (sync->written, path, value)
        baseline_add(known, path, version_new(S_IFREG, g_bytes_new(NULL, 0), NULL));
    return walk_workspace(request->project, known, request->client, request->target, NULL, err);
}

/* Returns 1 if the guest's `path` is `version`, and 0 if not. NULL stands for a missing file. */
static int guest_has(const struct sync *sync, const char *path, const struct version *version,
                     struct error *err)
{
    const json_t *entry = json_object_get(sync->found, path);
    const json_t *own = json_object_get(entry, "ramet");
    const char *link = json_get_text(own, "link");

    if (!entry || !version)
        return !entry && !version;
    if (version->stamp && g_strcmp0(version->stamp, json_get_text(own, "stamp")) == 0)
        return 1;

    size_t size = g_bytes_get_size(version->content);
    if (project_plain_mode((mode_t)json_get_int(own, "mode")) != version->mode ||
        (size_t)json_get_int(entry, "size") != size)
        return 0;

    g_autoptr(GBytes) content =
        S_ISLNK(version->mode)
            ? g_bytes_new(link, strlen(link))
            : client_file_read(sync->request->client, sync->request->target,
                               json_get_text(entry, "path"), size, 0, size + 1, err);
    return content ? g_bytes_equal(content, version->content) : -1;
}

/* Returns 1 if replacing or deleting the guest's `path` is asked for or loses nothing. */
static int may_replace(const struct sync *sync, const char *path, struct error *err)
{
    int same =
        sync->request->overwrite ? 1 : guest_has(sync, path, baseline_version(sync, path), err);
    struct error ignored;

    if (same != 0)
        return same;

    AUTO(version_unrefp)
    struct version *now = version_read(sync->request->project, path, &ignored);
    same = guest_has(sync, path, now, err);
    if (same == 0)
        walk_skip(sync->out->skipped, path,
                  "it has changed in the sandbox too; overwrite takes the project's version");
    return same;
}

static bool is_obstructed(const struct sync *sync, const json_t *folders, const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        if (json_object_getn(sync->found, path, (size_t)(slash - path)))
            return true;
    return json_object_get(folders, path);
}

static void note_done(struct synced *out, const char *path, const char *change)
{
    g_ptr_array_add(out->paths, g_strdup(path));
    json_array_append_new(out->changes, json_pack("{s:s, s:s}", "path", path, "change", change));
}

static int bring_deletions(struct sync *sync, struct error *err)
{
    AUTO_JSON *doomed = json_object();
    const char *path;
    json_t *value;

    json_object_foreach (sync->deleted, path, value) {
        int may = may_replace(sync, path, err);

        if (may < 0)
            return -1;
        if (!may)
            continue;
        if (json_object_del(sync->found, path) == 0)
            json_object_set_new(doomed, path, json_true());
        g_hash_table_remove(sync->out->baseline->versions, path);
        note_done(sync->out, path, "deleted");
    }
    return remove_files(sync->request->client, sync->request->target, doomed, err);
}

static int bring_writes(struct sync *sync, struct error *err)
{
    const struct sync_request *request = sync->request;
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    AUTO_JSON *folders = folders_of(sync->found);
    const char *path;
    json_t *value;

    json_object_foreach (sync->written, path, value) {
        if (is_obstructed(sync, folders, path)) {
            walk_skip(sync->out->skipped, path,
                      "the sandbox has a folder in its place, or a link or a file in its folder's");
            continue;
        }

        int may = may_replace(sync, path, err);
        if (may < 0)
            return -1;
        if (may)
            g_ptr_array_add(paths, (char *)path);
    }
    if (paths->len == 0)
        return 0;

    AUTO(baseline_unrefp)
    struct baseline *sent =
        baseline_copy_in(request->project, paths, true, request->client, request->target, err);
    if (!sent)
        return -1;
    baseline_update(sync->out->baseline, sent);
    for (guint i = 0; i < paths->len; i++)
        if (g_hash_table_contains(sent->versions, paths->pdata[i]))
            note_done(sync->out, paths->pdata[i],
                      baseline_version(sync, paths->pdata[i]) ? "modified" : "added");
    return 0;
}

int sync_changes(const struct sync_request *request, struct synced *out, struct error *err)
{
    AUTO_JSON *deleted = json_object();
    AUTO_JSON *written = json_object();
    struct sync sync = { .request = request, .out = out, .deleted = deleted, .written = written };

    *out = (struct synced){ .baseline = baseline_copy(request->baseline),
                            .paths = g_ptr_array_new_with_free_func(g_free),
                            .changes = json_array(),
                            .skipped = json_array() };
    if (find_project_changes(&sync, err) < 0)
        return -1;
    if (json_object_size(deleted) + json_object_size(written) == 0)
        return 0;

    AUTO_JSON *found = sync.found = list_guest(&sync, err);
    if (!found)
        return -1;
    if (bring_deletions(&sync, err) < 0 || bring_writes(&sync, err) < 0)
        return error_wrap(err, "only some changes may have come in; the same call brings the rest");
    return 0;
}

void synced_clear(struct synced *synced)
{
    baseline_unrefp(&synced->baseline);
    g_clear_pointer(&synced->paths, g_ptr_array_unref);
    json_decref(synced->changes);
    json_decref(synced->skipped);
}
