/* Users and groups, from the image's /etc/passwd and /etc/group. A static program has no NSS. */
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

/* `user` is NAME or UID, with an optional :GROUP or :GID. A number need not be listed. */
int account_find(const char *user, struct account *out, struct error *err);

/* The name for an id, or else its number. The text lasts until the next call for another id. */
const char *account_user_name(uid_t uid);
const char *account_group_name(gid_t gid);

/* Resolves a leading "~". Returns `path` or `buffer`. */
const char *account_expand(const char *path, const char *home, char buffer[PATH_MAX]);

/* Adds the user argv[0], as for account_find, if the image lacks it. Prints a folder to work in. */
int account_ensure_user(char **argv, struct error *err);

/* In a helper's environment: "UID:GID" of the user that it works for. */
#define HELPER_OWNER "RAMET_OWNER"

struct file_owner {
    uid_t uid;
    gid_t gid;
};

struct file_owner account_helper_owner(void);
const char *account_helper_home(void);
