/*
 * Users and groups, read from the image's /etc/passwd and /etc/group since a static program has no
 * NSS, and the user on whose behalf a helper runs.
 */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <sys/types.h>

enum { ACCOUNT_MAX_GROUPS = 64 };

struct account {
    uid_t uid;
    gid_t gid;
    gid_t groups[ACCOUNT_MAX_GROUPS];
    size_t group_count;
    char name[LOGIN_NAME_MAX];
    char home[PATH_MAX];
};

/*
 * Looks up `user`, which is NAME or UID with an optional :GROUP or :GID. An empty name means root.
 * A numeric id need not be listed in the files.
 */
int account_find(const char *user, struct account *out, struct error *err);

/* Both return the id's name, or else its number. The text lasts until a call for another id. */
const char *account_user_name(uid_t uid);
const char *account_group_name(gid_t gid);

/* Replaces a leading "~" with `home`. Returns either `path` or `buffer`. */
const char *account_expand(const char *path, const char *home, char buffer[PATH_MAX]);

/*
 * The helper "user", for template builds. Adds the user argv[0], in the form that account_find
 * takes, if the image lacks it. Prints the user's home, or "/" if that does not exist.
 */
int account_ensure_user(char **argv, struct error *err);

/* The variable that tells a helper the "UID:GID" of the user on whose behalf it runs. */
#define HELPER_OWNER "RAMET_OWNER"

struct file_owner {
    uid_t uid;
    gid_t gid;
};

/* In a helper, these return that user's ids and home. The defaults are root and "/". */
struct file_owner account_helper_owner(void);
const char *account_helper_home(void);
