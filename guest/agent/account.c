#include "guest/agent/account.h"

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

struct remembered {
    unsigned id;
    char name[LOGIN_NAME_MAX];
};

/* True if it had to forget another id. The name is then the number. */
static bool turn_to(struct remembered *last, unsigned id)
{
    if (last->name[0] && last->id == id)
        return false;
    last->id = id;
    snprintf(last->name, sizeof(last->name), "%u", id);
    return true;
}

const char *account_user_name(uid_t uid)
{
    static struct remembered last;
    struct account account;
    struct error ignored;

    if (turn_to(&last, uid) && find_user(last.name, &account, &ignored) == 0)
        memcpy(last.name, account.name, sizeof(last.name));
    return last.name;
}

const char *account_group_name(gid_t gid)
{
    static struct remembered last;
    AUTO(fclosep) FILE *file = turn_to(&last, gid) ? fopen("/etc/group", "re") : NULL;

    for (const struct group *entry; file && (entry = fgetgrent(file));) {
        if (entry->gr_gid == gid) {
            snprintf(last.name, sizeof(last.name), "%s", entry->gr_name);
            break;
        }
    }
    return last.name;
}

const char *account_expand(const char *path, const char *home, char buffer[PATH_MAX])
{
    if (path[0] != '~' || (path[1] != '\0' && path[1] != '/') ||
        snprintf(buffer, PATH_MAX, "%s%s", home, path + 1) >= PATH_MAX)
        return path;
    return buffer;
}
