#include "mcp/workspace/baseline.h"

#include "base/file.h"
#include "base/text.h"
#include "client/data_plane.h"
#include "config/home.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/stat.h>

#define PROJECT_MAX_BYTES (2 * GIB)

enum { ENTRIES_MAX = 200000, BATCH_BYTES = 64 * 1024 };

DEFINE_CLEANUP(struct archive *, archive_write_free)
DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

struct baseline *baseline_new(void)
{
    struct baseline *baseline = g_atomic_rc_box_new(struct baseline);

    baseline->versions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, version_unref);
    baseline->folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return baseline;
}

void baseline_add(struct baseline *baseline, const char *path, struct version *version)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        g_hash_table_add(baseline->folders, g_strndup(path, (size_t)(slash - path)));
    g_hash_table_replace(baseline->versions, g_strdup(path), version);
}

struct baseline *baseline_ref(struct baseline *baseline)
{
    return baseline ? g_atomic_rc_box_acquire(baseline) : NULL;
}

static void clear(void *data)
{
    const struct baseline *baseline = data;

    g_hash_table_unref(baseline->versions);
    g_hash_table_unref(baseline->folders);
}

void baseline_unref(struct baseline *baseline)
{
    g_atomic_rc_box_release_full(baseline, clear);
}

static void carry_over(void *path, void *version, void *baseline)
{
    baseline_add(baseline, path, version_ref(version));
}

void baseline_update(struct baseline *baseline, const struct baseline *more)
{
    g_hash_table_foreach(more->versions, carry_over, baseline);
}

struct baseline *baseline_copy(const struct baseline *baseline)
{
    struct baseline *copy = baseline_new();

    baseline_update(copy, baseline);
    return copy;
}

/*
 * The tar archive for the guest. It is an unlinked file in the cache, and is mapped afterwards as
 * the baseline's contents.
 */
struct pack {
    struct archive *archive;
    GHashTable *folders; /* The folders that the archive already has. */
    GArray *members;
    time_t mtime; /* For all files, or 0 to keep each file's own. */
};

struct member {
    const char *path;
    mode_t mode;
    GBytes *link;
    size_t offset;
    size_t size;
};

static void member_clear(void *data)
{
    g_bytes_unref(((struct member *)data)->link);
}

static int put_header(const struct pack *pack, const char *path, mode_t mode, time_t mtime,
                      GBytes *content, struct error *err)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    g_autofree char *name = g_strconcat("workspace/", path, NULL);
    size_t size = 0;
    const char *data = content ? g_bytes_get_data(content, &size) : NULL;
    g_autofree char *link = S_ISLNK(mode) ? g_strndup(data, size) : NULL;

    archive_entry_copy_pathname(entry, name);
    archive_entry_copy_symlink(entry, link);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_mtime(entry, mtime, 0);
    archive_entry_set_size(entry, link ? 0 : (la_int64_t)size);
    if (archive_write_header(pack->archive, entry) < ARCHIVE_WARN)
        return error_set(err, ERROR_INTERNAL, "pack %s: %s", path,
                         archive_error_string(pack->archive));
    return 0;
}

static int put_folders(const struct pack *pack, const char *path, struct error *err)
{
    for (const char *end = path; end; end = strchr(end + 1, '/')) {
        char *folder = g_strndup(path, (size_t)(end - path));

        if (g_hash_table_add(pack->folders, folder) &&
            put_header(pack, folder, S_IFDIR | 0755, time(NULL), NULL, err) < 0)
            return -1;
    }
    return 0;
}

static int put_file(const struct pack *pack, const struct project *project, const char *path,
                    struct error *err)
{
    AUTO(version_unrefp) struct version *version = version_read(project, path, err);
    struct stat status = { 0 };

    /* git still lists a file whose folder has since become a link. */
    if (!version)
        return err->errnum == ENOENT || err->errnum == ELOOP ? 0 : -1;
    fstatat(project->dir, path, &status, AT_SYMLINK_NOFOLLOW);
    if (put_folders(pack, path, err) < 0 ||
        put_header(pack, path, version->mode, pack->mtime ? pack->mtime : status.st_mtime,
                   version->content, err) < 0)
        return -1;

    struct member member = {
        .path = path,
        .mode = version->mode,
        .link = S_ISLNK(version->mode) ? g_bytes_ref(version->content) : NULL,
        .offset = (size_t)archive_filter_bytes(pack->archive, 0),
        .size = g_bytes_get_size(version->content),
    };
    g_array_append_val(pack->members, member);
    if (member.offset + member.size > PROJECT_MAX_BYTES)
        return error_set(err, ERROR_LIMIT,
                         "it is over the limit of 2G; name what is not needed in .gitignore");
    if (!member.link && member.size &&
        archive_write_data(pack->archive, g_bytes_get_data(version->content, NULL), member.size) <
            0)
        return error_set(err, ERROR_INTERNAL, "pack %s: %s", path,
                         archive_error_string(pack->archive));
    return 0;
}

static int write_pack(const struct project *project, const GPtrArray *paths, bool touch, int fd,
                      GArray *members, struct error *err)
{
    AUTO(archive_write_freep) struct archive *archive = archive_write_new();
    g_autoptr(GHashTable) folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    /* The archive has whole seconds, so the time is rounded up. */
    const struct pack pack = { .archive = archive,
                               .folders = folders,
                               .members = members,
                               .mtime = touch ? time(NULL) + 1 : 0 };

    archive_write_set_format_gnutar(archive);
    archive_write_open_fd(archive, fd);
    if (put_header(&pack, "", S_IFDIR | 0755, time(NULL), NULL, err) < 0)
        return -1;
    g_hash_table_add(folders, g_strdup(""));
    for (guint i = 0; i < paths->len; i++)
        if (put_file(&pack, project, paths->pdata[i], err) < 0)
            return -1;
    if (archive_write_close(archive) != ARCHIVE_OK)
        return error_set(err, ERROR_INTERNAL, "pack it: %s", archive_error_string(archive));
    return 0;
}

static int open_nameless(struct error *err)
{
    g_autofree char *cache = home_cache_path();
    g_autofree char *name = g_build_filename(cache, "workspace-XXXXXX", NULL);
    AUTO(closep) int dir = dir_ensure(AT_FDCWD, cache, err);
    int fd = dir < 0 ? -1 : mkostemp(name, O_CLOEXEC);

    if (fd < 0)
        return dir < 0 ? -1 : error_sys(err, errno, "create a file in %s", cache);
    unlink(name);
    return fd;
}

static struct baseline *map_pack(int fd, const GArray *members, struct error *err)
{
    g_autoptr(GMappedFile) mapped = g_mapped_file_new_from_fd(fd, FALSE, NULL);

    if (!mapped) {
        error_sys(err, errno, "map it");
        return NULL;
    }

    g_autoptr(GBytes) all = g_mapped_file_get_bytes(mapped);
    struct baseline *baseline = baseline_new();
    for (guint i = 0; i < members->len; i++) {
        const struct member *member = &g_array_index(members, struct member, i);
        GBytes *content = member->link ? g_bytes_ref(member->link)
                                       : g_bytes_new_from_bytes(all, member->offset, member->size);

        baseline_add(baseline, member->path, version_new(member->mode, content, NULL));
    }
    return baseline;
}

static struct baseline *pack_project(struct project *project, GPtrArray *some, bool touch, int fd,
                                     struct error *err)
{
    G_GNUC_UNUSED g_autoptr(GRWLockReaderLocker) reading =
        g_rw_lock_reader_locker_new(&project->contents);
    g_autoptr(GArray) members = g_array_new(FALSE, FALSE, sizeof(struct member));
    g_autoptr(GPtrArray) paths = some ? g_ptr_array_ref(some) : project_list(project, err);

    g_array_set_clear_func(members, member_clear);
    return paths && write_pack(project, paths, touch, fd, members, err) == 0
               ? map_pack(fd, members, err)
               : NULL;
}

static mode_t mode_of(const json_t *entry)
{
    return (mode_t)json_get_int(json_object_get(entry, "ramet"), "mode");
}

/*
 * Stores the guest's stamp for a file, unless a running program has changed the file since the
 * copy: only the archive gives a file a time in whole seconds. Drops the file from the baseline if
 * the guest does not list it under the same name, which happens when the name is not UTF-8.
 */
static gboolean take_stamp(void *path, void *data, void *found)
{
    const json_t *entry = json_object_get(found, path);
    const char *modified = json_get_text(entry, "modifiedTime");
    struct version *version = data;

    if (modified && g_str_has_suffix(modified, ".000000000Z") &&
        project_plain_mode(mode_of(entry)) == version->mode)
        version->stamp = g_strdup(json_get_text(json_object_get(entry, "ramet"), "stamp"));
    return !entry;
}

struct baseline *baseline_copy_in(struct project *project, GPtrArray *paths, bool touch,
                                  struct client *client, const struct target *target,
                                  struct error *err)
{
    AUTO(closep) int fd = open_nameless(err);
    AUTO(baseline_unrefp)
    struct baseline *baseline = fd < 0 ? NULL : pack_project(project, paths, touch, fd, err);
    const struct call call = { .method = "PUT",
                               .path = "/ramet/v1/archive?source=.&path=" WORKSPACE_PATH,
                               .upload = fd,
                               .target = target };
    AUTO_JSON *skipped = json_array();
    AUTO_JSON *found = NULL;

    if (baseline && lseek(fd, 0, SEEK_SET) == 0 && client_call(client, &call, NULL, err) == 0)
        found = walk_workspace(project, baseline, client, target, skipped, err);
    if (!baseline || !found) {
        error_wrap(err, "copy the workspace");
        return NULL;
    }
    g_hash_table_foreach_remove(baseline->versions, take_stamp, found);
    return TAKE(baseline);
}

struct walk {
    struct project *project;
    const struct baseline *baseline;
    json_t *found;
    json_t *skipped;
    json_t *folders; /* A queue, of which the first `next` have been listed. */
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
        if (folder && strcmp(path, ".git") == 0)
            continue; /* Every workspace has it, so it is not worth a report. */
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

/* Lists one level at a time, so that an ignored tree such as node_modules is never entered. */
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
        AUTO_JSON *entries = client_file_list(client, target, batch, err);

        if (!entries || take_all(&walk, entries, err) < 0)
            return NULL;
    }
    return TAKE(found);
}
