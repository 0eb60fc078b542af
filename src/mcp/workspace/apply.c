#include "mcp/workspace/apply.h"

#include "base/file.h"
#include "base/io.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { CONFLICTS_NAMED = 20 };

struct plan {
    const struct project *project;
    GHashTable *deleted; /* The set of paths that the changes delete. */
};

/* A repository's own folder need not be called .git. */
static bool is_repository(int dir)
{
    return faccessat(dir, "HEAD", F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
           faccessat(dir, "refs", F_OK, 0) == 0 && faccessat(dir, "objects", F_OK, 0) == 0;
}

/*
 * Returns why no file can be written at `path`, or NULL. Sets `*gone` if a parent of `path` is
 * missing or will be deleted.
 */
static const char *check_folders(const struct plan *plan, const char *path, bool *gone)
{
    for (const char *end = path; end; end = strchr(end + 1, '/')) {
        g_autofree char *folder =
            end == path ? g_strdup(".") : g_strndup(path, (size_t)(end - path));
        AUTO(closep) int dir = project_open_path(plan->project, folder, O_PATH | O_DIRECTORY);

        *gone = dir < 0 && (errno == ENOENT || g_hash_table_contains(plan->deleted, folder));
        if (dir < 0)
            return *gone ? NULL : "a link or a file is where its folder should be";
        if (is_repository(dir))
            return "it is inside a repository's own folder";
    }
    return NULL;
}

/*
 * Whether the deletions remove `folder`. A folder is removed with its last file, so a folder that
 * is already empty stays.
 */
static bool will_be_emptied(const struct plan *plan, const char *folder)
{
    AUTO(closep) int dir = project_open_path(plan->project, folder, O_RDONLY | O_DIRECTORY);
    struct error ignored;
    g_autoptr(GPtrArray) names = dir < 0 ? NULL : dir_list(dir, &ignored);

    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);

        if (!g_hash_table_contains(plan->deleted, path) && !will_be_emptied(plan, path))
            return false;
    }
    return names && names->len > 0;
}

/* Returns why the change cannot be applied, or NULL. Sets `*needed` if it is not applied yet. */
static const char *check(const struct plan *plan, const struct change *change, bool *needed)
{
    bool gone = false;
    const char *obstacle = check_folders(plan, change->path, &gone);
    struct error err;

    if (obstacle)
        return obstacle;

    AUTO(version_unrefp)
    struct version *now = gone ? NULL : version_read(plan->project, change->path, &err);
    if (!now && !gone && err.errnum == EISDIR && change->after &&
        !will_be_emptied(plan, change->path))
        return "a folder is in its place";
    if (!now && !gone && err.errnum != EISDIR && err.errnum != ENOENT)
        return "it cannot be read";
    *needed = !version_equal(now, change->after);
    return *needed && !version_equal(now, change->before) ? "it has changed in the project too"
                                                          : NULL;
}

/* Fails on any conflict. Otherwise fills `needed` with the changes that are not applied yet. */
static int check_all(const struct plan *plan, const struct changes *changes, GPtrArray *needed,
                     struct error *err)
{
    g_autoptr(GString) conflicts = g_string_new(NULL);
    int count = 0;

    for (guint i = 0; i < changes->list->len; i++) {
        struct change *change = &g_array_index(changes->list, struct change, i);
        bool differs = false;
        const char *why = check(plan, change, &differs);

        if (why && count++ < CONFLICTS_NAMED)
            g_string_append_printf(conflicts, "\n%.200s: %s", change->path, why);
        if (differs)
            g_ptr_array_add(needed, change);
    }
    if (count == 0)
        return 0;
    return error_set(
        err, ERROR_CONFLICT,
        "nothing was applied, because of %d of the files. Leave them out with "
        "paths, or take the project's version with workspace_sync and make the change again.%s",
        count, conflicts->str);
}

/* Opens the folder of `path` name by name, so that no step can leave the project. Sets errno. */
static int open_folder(const struct project *project, const char *path, bool make)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    AUTO(closep) int dir = project_open_path(project, ".", O_PATH);

    for (char **name = names; dir >= 0 && name[1]; name++) {
        if (make && mkdirat(dir, *name, 0777) < 0 && errno != EEXIST)
            return -1;

        int inner = openat(dir, *name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        closep(&dir);
        dir = inner;
    }
    return take_fd(&dir);
}

static int remove_entry(const struct project *project, const char *path, int flags)
{
    AUTO(closep) int dir = open_folder(project, path, false);
    g_autofree char *name = g_path_get_basename(path);

    return dir < 0 ? -1 : unlinkat(dir, name, flags);
}

static int delete_file(const struct project *project, const char *path, struct error *err)
{
    g_autofree char *folder = g_strdup(path);

    if (remove_entry(project, path, 0) < 0)
        return error_sys(err, errno, "delete %s", path);
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        if (remove_entry(project, folder, AT_REMOVEDIR) < 0)
            break;
    }
    return 0;
}

/* A replaced file keeps its permissions, except for the execute bits. Sets errno. */
static int make_file(int dir, const char *temporary, const char *name,
                     const struct version *version)
{
    bool executable = version->mode & S_IXUSR;
    AUTO(closep)
    int fd =
        openat(dir, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, executable ? 0777 : 0666);
    struct stat old;

    if (fd < 0)
        return -1;
    if (fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode) &&
        fchmod(fd, (old.st_mode & 0666) | (executable ? (old.st_mode & 0444) >> 2 : 0)) < 0)
        return -1;
    return io_write_all(fd, g_bytes_get_data(version->content, NULL),
                        g_bytes_get_size(version->content));
}

/* Writes by a rename, which replaces a symbolic or hard link instead of writing through it. */
static int write_file(const struct project *project, const char *path,
                      const struct version *version, struct error *err)
{
    AUTO(closep) int dir = open_folder(project, path, true);

    if (dir < 0)
        return error_sys(err, errno, "make the folder for %s", path);

    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *random = text_random_hex(8);
    g_autofree char *temporary = g_strconcat(".ramet-", random, NULL);
    g_autofree char *link = S_ISLNK(version->mode)
                                ? g_strndup(g_bytes_get_data(version->content, NULL),
                                            g_bytes_get_size(version->content))
                                : NULL;
    if ((link ? symlinkat(link, dir, temporary) : make_file(dir, temporary, name, version)) == 0 &&
        renameat(dir, temporary, dir, name) == 0)
        return 0;
    error_sys(err, errno, "write %s", path);
    unlinkat(dir, temporary, 0);
    return -1;
}

int apply_changes(struct project *project, const struct changes *changes, struct error *err)
{
    G_GNUC_UNUSED g_autoptr(GRWLockWriterLocker) writing =
        g_rw_lock_writer_locker_new(&project->contents);
    g_autoptr(GHashTable) deleted = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) needed = g_ptr_array_new();
    const struct plan plan = { .project = project, .deleted = deleted };
    /* Listing remembers the paths that are ignored now, in case the changes edit .gitignore. */
    g_autoptr(GPtrArray) listed = project_list(project, err);

    for (guint i = 0; i < changes->list->len; i++)
        if (!g_array_index(changes->list, struct change, i).after)
            g_hash_table_add(deleted, g_array_index(changes->list, struct change, i).path);
    if (!listed || check_all(&plan, changes, needed, err) < 0)
        return -1;
    for (int writes = 0; writes <= 1; writes++) {
        for (guint i = 0; i < needed->len; i++) {
            const struct change *change = needed->pdata[i];

            if (writes == (change->after != NULL) &&
                (change->after ? write_file(project, change->path, change->after, err)
                               : delete_file(project, change->path, err)) < 0)
                return error_wrap(
                    err, "only some changes were applied; the same call will apply the rest");
        }
    }
    return 0;
}
