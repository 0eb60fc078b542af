/*
 * The user's folder, as git sees it. Paths are relative to it, and no link in it is ever followed.
 * Any thread may call.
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
    /* Found once, so that nothing which a model writes can make git look elsewhere. */
    char *git_dir;
    char *work_tree;
    GRWLock contents; /* its users hold it to read or to change the folder */
    GMutex lock;      /* for the next */
    GHashTable *hidden;
};

struct project *project_open(const char *path, struct error *err);
void project_free(struct project *project);

/*
 * Its files and links in the order of their names, without what git ignores. What was ever found
 * ignored stays so, or a model could read it by editing .gitignore.
 */
GPtrArray *project_list(struct project *project, struct error *err);

/* The set of those among `paths` that are ignored. A folder's ends with a slash. */
GHashTable *project_ignored(struct project *project, const GPtrArray *paths, struct error *err);

/* As openat, or fails with ELOOP if any part is a link. With O_PATH | O_NOFOLLOW the last may be.
 */
int project_open_path(const struct project *project, const char *path, int flags);

/* What git keeps of a file: S_IFLNK, or S_IFREG with 0644 or 0755. */
mode_t project_plain_mode(mode_t mode);

/* Whether a part of it is one that some filesystem takes for ".git". */
bool project_path_is_git(const char *path);
