#include "mcp/workspace/project.h"

#include "base/file.h"
#include "base/filter.h"
#include "base/lock.h"
#include "config/home.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum { FILES_MAX = 100000, GIT_MAX_WORDS = 16 };

struct repository {
    int dir;
    const char *git_dir; /* NULL lets git look for it */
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

/* In what git prints with -z. No name is empty, and filter_run puts a NUL after the last. */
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

/* Also if a folder above it is. */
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

/* git refuses to judge a path that leads through a link. */
static bool leads_through_link(const struct project *project, const char *path)
{
    AUTO(closep) int fd = project_open_path(project, path, O_PATH | O_NOFOLLOW);

    return fd < 0 && errno == ELOOP;
}

/* Each name of the result begins with "./", which also keeps a colon from being taken for magic. */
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

/* A folder that merely holds nothing but ignored files is listed too, and is not itself ignored. */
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

/* git names a submodule, or any repository inside another, and leaves out its files. */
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

/* False if it is in none, or in one that ignores all of it. */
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

/* git reads .gitignore only for a repository, so an empty one in the cache stands in. */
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
    g_hash_table_unref(project->hidden);
    free(project->path);
    g_free(project->git_dir);
    g_free(project->work_tree);
    g_free(project);
}
