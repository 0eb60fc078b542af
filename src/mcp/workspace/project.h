/*
 * The project is the user's folder, as git sees it. Paths are relative to the folder, and no
 * symbolic link in the folder is ever followed. Any thread may call.
 */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

struct project {
    int dir;
    char *path;
    /* These two are found once, so that nothing a model writes can point git elsewhere. */
    char *git_dir;
    char *work_tree;
    GRWLock contents; /* Callers hold this lock while they read or change the folder. */
    GMutex lock;      /* Protects `hidden`. */
    /* The set of paths that have ever been found ignored. */
    GHashTable *hidden;
};

struct project *project_open(const char *path, struct error *err);
void project_free(struct project *project);

/*
 * Returns the sorted paths of the files and links that git does not ignore. A path that was ever
 * found ignored stays ignored, or a model could read it by editing .gitignore.
 */
GPtrArray *project_list(struct project *project, struct error *err);

/* Returns the set of those `paths` that are ignored. A folder's path must end with a slash. */
GHashTable *project_ignored(struct project *project, const GPtrArray *paths, struct error *err);

/*
 * Like openat, but fails with ELOOP if any part of `path` is a symbolic link. With O_PATH |
 * O_NOFOLLOW, the last part may be a link.
 */
int project_open_path(const struct project *project, const char *path, int flags);

/* Reduces a mode to what git records: S_IFLNK, or S_IFREG with 0644 or 0755. */
mode_t project_plain_mode(mode_t mode);

/* Whether any part of `path` is a name that some filesystem treats as ".git". */
bool project_path_is_git(const char *path);

/* One file or link of a workspace at one point in time. Immutable once it is shared. */
struct version {
    mode_t mode;     /* As project_plain_mode returns it. */
    GBytes *content; /* The file's bytes, or a link's target. */
    char *stamp;     /* Changes whenever the guest's file changes. May be NULL. */
};

/* Takes ownership of `content`. */
struct version *version_new(mode_t mode, GBytes *content, const char *stamp);
struct version *version_ref(struct version *version);
void version_unref(void *version);
DEFINE_CLEANUP(struct version *, version_unref)

/* Compares mode and content. NULL stands for a missing file. */
bool version_equal(const struct version *a, const struct version *b);

/* Reads the project's current version. A failure sets err->errnum, to EISDIR for a folder. */
struct version *version_read(const struct project *project, const char *path, struct error *err);
