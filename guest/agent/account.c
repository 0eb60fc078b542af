#include "agent/account.h"

#include "base/scope.h"

#include <grp.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static bool parse_id(const char *text, unsigned *id)
{
    size_t digits = strspn(text, "0123456789");
    unsigned long value = strtoul(text, NULL, 10);

    if (digits == 0 || text[digits] != '\0' || value >= UINT32_MAX)
        return false;
    *id = (unsigned)value;
    return true;
}

static int find_user(const char *user, struct account *out, struct error *err)
{
    AUTO(fclosep) FILE *file = fopen("/etc/passwd", "re");
    bool root = strcmp(user, "root") == 0;
    bool numeric = parse_id(user, &out->uid);

    for (const struct passwd *entry; file && (entry = fgetpwent(file));) {
        if (numeric ? entry->pw_uid != out->uid : strcmp(entry->pw_name, user) != 0)
            continue;
        out->uid = entry->pw_uid;
        out->gid = entry->pw_gid;
        snprintf(out->name, sizeof(out->name), "%s", entry->pw_name);
        snprintf(out->home, sizeof(out->home), "%s", entry->pw_dir);
        return 0;
    }
    if (!numeric && !root)
        return error_set(err, ERROR_NO_USER, "there is no user '%s' in the guest", user);
    snprintf(out->name, sizeof(out->name), "%s", user);
    snprintf(out->home, sizeof(out->home), "/");
    return 0;
}

static int find_groups(const char *primary, struct account *out, struct error *err)
{
    AUTO(fclosep) FILE *file = fopen("/etc/group", "re");
    bool found = !primary || parse_id(primary, &out->gid);

    for (const struct group *entry; file && (entry = fgetgrent(file));) {
        if (!found && strcmp(entry->gr_name, primary) == 0) {
            out->gid = entry->gr_gid;
            found = true;
        }
        for (char **member = entry->gr_mem; !primary && *member; member++)
            if (strcmp(*member, out->name) == 0 && out->group_count < ACCOUNT_MAX_GROUPS - 1)
                out->groups[out->group_count++] = entry->gr_gid;
    }
    if (!found)
        return error_set(err, ERROR_NO_USER, "there is no group '%s' in the guest", primary);
    out->groups[out->group_count++] = out->gid;
    return 0;
}

int account_find(const char *user, struct account *out, struct error *err)
{
    const char *colon = strchr(user, ':');
    char name[LOGIN_NAME_MAX];

    *out = (struct account){ 0 };
    snprintf(name, sizeof(name), "%.*s", (int)strcspn(user, ":"), user);
    if (find_user(name[0] ? name : "root", out, err) < 0)
        return -1;
    return find_groups(colon ? colon + 1 : NULL, out, err);
}

const char *account_expand(const char *path, const char *home, char buffer[PATH_MAX])
{
    if (path[0] != '~' || (path[1] != '\0' && path[1] != '/') ||
        snprintf(buffer, PATH_MAX, "%s%s", home, path + 1) >= PATH_MAX)
        return path;
    return buffer;
}
