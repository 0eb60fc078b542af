#include "mcp/workspace/project.h"

#include "base/file.h"
#include "base/filter.h"
#include "base/io.h"
#include "base/lock.h"
#include "config/home.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum {
    FILES_MAX = 100000,
    GIT_MAX_WORDS = 16,
    FILE_MAX_BYTES = 512 * 1024 * 1024,
};

struct repository {
    int dir;
    const char *git_dir; /* NULL lets git search for the repository. */
    const char *work_tree;
};

static GBytes *git(const struct repository *repository, const char *const *words, GBytes *input,
                   struct error *err)
{
    const char *argv[GIT_MAX_WORDS] = { "git",
                                        "-c",
                                        "core.fsmonitor=false",
                                        "-c",
                                        "safe.bareRepository=explicit",
                                        "--git-dir",
                                        repository->git_dir,
                                        "--work-tree",
                                        repository->work_tree };
    size_t count = repository->git_dir ? 9 : 5;

    while ((argv[count++] = *words))
        words++;
    return filter_run(&(struct filter){ .argv = argv,
                                        .package = "git",
                                        .cwd = repository->dir,
                                        .inputs = { input },
                                        .highest_status = input != NULL },
                      err);
}

/* Iterates over the output of git -z. No name is empty, and filter_run appends a final NUL. */
#define FOR_EACH_NAME(bytes) \
    for (const char *name = g_bytes_get_data(bytes, NULL); *name; name += strlen(name) + 1)

int project_open_path(const struct project *project, const char *path, int flags)
{
    const struct open_how how = { .flags = (uint64_t)(flags | O_CLOEXEC),
                                  .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };

    return (int)syscall(SYS_openat2, project->dir, path, &how, sizeof(how));
}

mode_t project_plain_mode(mode_t mode)
{
    return S_ISLNK(mode) ? S_IFLNK : S_IFREG | (mode & S_IXUSR ? 0755 : 0644);
}

bool project_path_is_git(const char *path)
{
    /* Some filesystems ignore case, trailing dots and spaces, or characters without width. */
    g_autoptr(GString) ascii = g_string_new(NULL);

    for (const char *at = path; *at; at++)
        if (g_str_has_prefix(at, "\xe2\x80") || g_str_has_prefix(at, "\xe2\x81") ||
            g_str_has_prefix(at, "\xef\xbb"))
            at += at[2] ? 2 : 1;
        else
            g_string_append_c(ascii, g_ascii_tolower(*at));
    if (!strstr(ascii->str, "git"))
        return false;
    return g_regex_match_simple("(^|[/\\\\])(\\.git|git~1)[. ]*($|[/\\\\:])", ascii->str,
                                G_REGEX_RAW, 0);
}

/* Whether `path`, or a folder above it, has ever been found ignored. */
static bool is_hidden(struct project *project, const char *path)
{
    g_autofree char *prefix = g_strconcat(path, g_str_has_suffix(path, "/") ? "" : "/", NULL);

    LOCKED(&project->lock);
    for (char *slash; (slash = strrchr(prefix, '/'));) {
        *slash = '\0';
        if (g_hash_table_contains(project->hidden, prefix))
            return true;
    }
    return false;
}

static void hide(struct project *project, const char *prefix, const char *name)
{
    LOCKED(&project->lock);
    g_hash_table_add(
        project->hidden,
        g_strdup_printf("%s%.*s", prefix, (int)strlen(name) - g_str_has_suffix(name, "/"), name));
}

/* git check-ignore refuses a path that leads through a symbolic link. */
static bool leads_through_link(const struct project *project, const char *path)
{
    AUTO(closep) int fd = project_open_path(project, path, O_PATH | O_NOFOLLOW);

    return fd < 0 && errno == ELOOP;
}

/*
 * Takes ownership of `names`, and returns those that git ignores. Each name begins with "./", so
 * that git does not read a leading colon as pathspec magic.
 */
static GBytes *check_ignore(const struct repository *repository, GString *names, struct error *err)
{
    g_autoptr(GBytes) input = g_string_free_to_bytes(names);

    return git(repository, (const char *[]){ "check-ignore", "--no-index", "-z", "--stdin", NULL },
               input, err);
}

static void add_name(GString *names, const char *name)
{
    g_string_append_len(g_string_append(names, "./"), name, (gssize)strlen(name) + 1);
}

/*
 * Remembers the ignored paths. ls-files also lists a folder that merely contains only ignored
 * files, so check-ignore filters its output.
 */
static int note_hidden(struct project *project, const struct repository *repository,
                       const char *prefix, struct error *err)
{
    g_autoptr(GBytes) listed =
        git(repository,
            (const char *[]){ "ls-files", "-zoi", "--exclude-standard", "--directory", NULL }, NULL,
            err);

    if (!listed)
        return -1;

    GString *names = g_string_new(NULL);
    FOR_EACH_NAME (listed)
        add_name(names, name);

    g_autoptr(GBytes) ignored = check_ignore(repository, names, err);
    if (!ignored)
        return -1;
    FOR_EACH_NAME (ignored)
        hide(project, prefix, name + strlen("./"));
    return 0;
}

static int list_repository(struct project *project, const struct repository *repository,
                           const char *prefix, GPtrArray *paths, struct error *err);

/* git lists a submodule or a nested repository without its files, so those are listed here. */
static int list_inner(struct project *project, const char *path, GPtrArray *paths,
                      struct error *err)
{
    g_autofree char *prefix = g_strconcat(path, g_str_has_suffix(path, "/") ? "" : "/", NULL);
    AUTO(closep) int dir = project_open_path(project, path, O_PATH | O_DIRECTORY);
    const struct repository inner = { .dir = dir, .git_dir = ".git", .work_tree = "." };

    return dir < 0 || faccessat(dir, ".git", F_OK, 0) < 0
               ? 0
               : list_repository(project, &inner, prefix, paths, err);
}

static int list_repository(struct project *project, const struct repository *repository,
                           const char *prefix, GPtrArray *paths, struct error *err)
{
    g_autoptr(GBytes) listed = note_hidden(project, repository, prefix, err) < 0
                                   ? NULL
                                   : git(repository,
                                         (const char *[]){ "ls-files", "-zco", "--exclude-standard",
                                                           "--deduplicate", NULL },
                                         NULL, err);
    struct stat status;

    if (!listed)
        return -1;
    FOR_EACH_NAME (listed) {
        g_autofree char *path = g_strconcat(prefix, name, NULL);

        if (is_hidden(project, path) || project_path_is_git(path) ||
            fstatat(project->dir, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (S_ISDIR(status.st_mode) && list_inner(project, path, paths, err) < 0)
            return -1;
        if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode))
            g_ptr_array_add(paths, TAKE(path));
        if (paths->len > FILES_MAX)
            return error_set(err, ERROR_LIMIT,
                             "it has over %d files; name what is not needed in .gitignore",
                             FILES_MAX);
    }
    return 0;
}

static struct repository outermost(const struct project *project)
{
    return (struct repository){ .dir = project->dir,
                                .git_dir = project->git_dir,
                                .work_tree = project->work_tree };
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

GPtrArray *project_list(struct project *project, struct error *err)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    const struct repository repository = outermost(project);

    if (list_repository(project, &repository, "", paths, err) < 0) {
        error_wrap(err, "list the workspace");
        return NULL;
    }
    g_ptr_array_sort(paths, compare_paths);
    return TAKE(paths);
}

GHashTable *project_ignored(struct project *project, const GPtrArray *paths, struct error *err)
{
    g_autoptr(GHashTable) ignored = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const struct repository repository = outermost(project);
    GString *names = g_string_new(NULL);

    for (guint i = 0; i < paths->len; i++) {
        if (is_hidden(project, paths->pdata[i]))
            g_hash_table_add(ignored, g_strdup(paths->pdata[i]));
        else if (!leads_through_link(project, paths->pdata[i]))
            add_name(names, paths->pdata[i]);
    }

    g_autoptr(GBytes) named = check_ignore(&repository, names, err);
    if (!named)
        return NULL;
    FOR_EACH_NAME (named)
        g_hash_table_add(ignored, g_strdup(name + strlen("./")));
    return TAKE(ignored);
}

/* Returns false if the project is in no repository, or in one that ignores the whole project. */
static bool find_repository(struct project *project)
{
    const struct repository unknown = { .dir = project->dir };
    struct error ignored;
    g_autoptr(GBytes) found = git(
        &unknown, (const char *[]){ "rev-parse", "--absolute-git-dir", "--show-toplevel", NULL },
        NULL, &ignored);
    g_auto(GStrv) lines = g_strsplit(found ? g_bytes_get_data(found, NULL) : "", "\n", -1);

    if (g_strv_length(lines) != 3)
        return false;

    g_autoptr(GBytes) itself = strcmp(lines[1], project->path) == 0
                                   ? NULL
                                   : check_ignore(&unknown, g_string_new_len(".", 2), &ignored);
    if (itself && g_bytes_get_size(itself) > 0)
        return false;
    project->git_dir = g_strdup(lines[0]);
    project->work_tree = g_strdup(lines[1]);
    return true;
}

/* git reads .gitignore only in a repository, so an empty repository in the cache is used. */
static int borrow_repository(struct project *project, struct error *err)
{
    g_autofree char *cache = home_cache_path();
    g_autofree char *relative = g_build_filename(cache, "empty.git", NULL);
    AUTO(closep) int dir = dir_ensure(AT_FDCWD, relative, err);
    AUTO(closep) int objects = dir < 0 ? -1 : dir_ensure(dir, "objects", err);
    AUTO(closep) int refs = objects < 0 ? -1 : dir_ensure(dir, "refs", err);
    static const char head[] = "ref: refs/heads/main\n";

    project->git_dir = g_canonicalize_filename(relative, NULL);
    project->work_tree = g_strdup(project->path);
    return refs < 0 || (file_write(dir, "HEAD", head, strlen(head), true, err) < 0 &&
                        err->errnum != EEXIST)
               ? -1
               : 0;
}

DEFINE_CLEANUP(struct project *, project_free)

struct project *project_open(const char *path, struct error *err)
{
    AUTO(project_freep) struct project *project = g_new0(struct project, 1);

    project->hidden = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    project->dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (project->dir < 0 || !(project->path = realpath(path, NULL))) {
        error_sys(err, errno, "--workspace %s", path);
        error_as(err, ERROR_INVALID);
        return NULL;
    }
    if (!find_repository(project) && borrow_repository(project, err) < 0)
        return NULL;

    g_autoptr(GPtrArray) paths = project_list(project, err);
    return paths ? TAKE(project) : NULL;
}

void project_free(struct project *project)
{
    closep(&project->dir);
    g_rw_lock_clear(&project->contents);
    g_hash_table_unref(project->hidden);
    free(project->path);
    g_free(project->git_dir);
    g_free(project->work_tree);
    g_free(project);
}

struct version *version_new(mode_t mode, GBytes *content, const char *stamp)
{
    struct version *version = g_atomic_rc_box_new(struct version);

    *version = (struct version){ .mode = project_plain_mode(mode),
                                 .content = content,
                                 .stamp = g_strdup(stamp) };
    return version;
}

struct version *version_ref(struct version *version)
{
    return version ? g_atomic_rc_box_acquire(version) : NULL;
}

static void clear(void *data)
{
    struct version *version = data;

    g_bytes_unref(version->content);
    g_free(version->stamp);
}

void version_unref(void *version)
{
    g_atomic_rc_box_release_full(version, clear);
}

bool version_equal(const struct version *a, const struct version *b)
{
    return a && b ? a->mode == b->mode && g_bytes_equal(a->content, b->content) : a == b;
}

static GBytes *read_link(int place, const char *path, struct error *err)
{
    char link[PATH_MAX];
    ssize_t size = readlinkat(place, "", link, sizeof(link));

    if (size >= 0)
        return g_bytes_new(link, (size_t)size);
    error_sys(err, errno, "read %s", path);
    return NULL;
}

static GBytes *read_file(int place, const char *path, mode_t mode, struct error *err)
{
    AUTO(closep)
    int fd = S_ISREG(mode) ? open(io_fd_path(place, NULL).text, O_RDONLY | O_CLOEXEC) : -1;

    if (fd >= 0)
        return file_read_fd(fd, path, FILE_MAX_BYTES, err);
    error_sys(err, S_ISREG(mode) ? errno : S_ISDIR(mode) ? EISDIR : ENXIO, "read %s", path);
    return NULL;
}

struct version *version_read(const struct project *project, const char *path, struct error *err)
{
    AUTO(closep) int place = project_open_path(project, path, O_PATH | O_NOFOLLOW);
    struct stat status;

    if (place < 0 || fstat(place, &status) < 0) {
        error_sys(err, errno, "read %s", path);
        return NULL;
    }

    GBytes *content = S_ISLNK(status.st_mode) ? read_link(place, path, err)
                                              : read_file(place, path, status.st_mode, err);
    return content ? version_new(status.st_mode, content, NULL) : NULL;
}
