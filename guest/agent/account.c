#include "guest/agent/account.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

enum { FIRST_ID = 1000, NAME_MAX_BYTES = 32 };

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

struct name_cache {
    unsigned id;
    char name[LOGIN_NAME_MAX];
};

/* Returns true if the cache had another id. The cached name is then the new id's number. */
static bool cache_missed(struct name_cache *last, unsigned id)
{
    if (last->name[0] && last->id == id)
        return false;
    last->id = id;
    snprintf(last->name, sizeof(last->name), "%u", id);
    return true;
}

const char *account_user_name(uid_t uid)
{
    static struct name_cache last;
    struct account account;
    struct error ignored;

    if (cache_missed(&last, uid) && find_user(last.name, &account, &ignored) == 0)
        memcpy(last.name, account.name, sizeof(last.name));
    return last.name;
}

const char *account_group_name(gid_t gid)
{
    static struct name_cache last;
    AUTO(fclosep) FILE *file = cache_missed(&last, gid) ? fopen("/etc/group", "re") : NULL;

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

/* Appends a line to a file. A missing file is created with `mode`, or skipped if `mode` is 0. */
__attribute__((format(printf, 4, 5))) static int
add_line(const char *path, mode_t mode, struct error *err, const char *format, ...)
{
    AUTO(closep) int fd = open(path, O_RDWR | O_APPEND | O_CLOEXEC | (mode ? O_CREAT : 0), mode);
    char last = '\n';
    va_list arguments;

    if (fd < 0)
        return mode ? error_sys(err, errno, "open %s", path) : 0;
    io_pread_all(fd, &last, 1, lseek(fd, 0, SEEK_END) - 1);
    va_start(arguments, format);
    bool written =
        (last == '\n' || io_write_all(fd, "\n", 1) == 0) && vdprintf(fd, format, arguments) > 0;
    va_end(arguments);
    return written ? 0 : error_sys(err, errno, "write %s", path);
}

/* An id is free if it has no name, in which case the lookups return its number. */
static bool is_taken(unsigned id)
{
    char number[16];

    snprintf(number, sizeof(number), "%u", id);
    return strcmp(account_user_name(id), number) != 0 ||
           strcmp(account_group_name(id), number) != 0;
}

static int add_user(const char *name, struct error *err)
{
    const char *shell = access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
    struct account namesake;
    char path[PATH_MAX];
    unsigned id = FIRST_ID;

    if (strlen(name) > NAME_MAX_BYTES || !strchr(LETTERS, name[0]) ||
        name[strspn(name, LETTERS "0123456789-")])
        return error_set(err, ERROR_INVALID, "'%s' cannot be the name of a new user", name);
    while (is_taken(id))
        id++;

    snprintf(path, sizeof(path), "root:%s", name);
    bool has_group = account_find(path, &namesake, err) == 0;
    gid_t gid = has_group ? namesake.gid : id;

    mkdir("/home", 0755);
    snprintf(path, sizeof(path), "/home/%s", name);
    if ((mkdir(path, 0755) < 0 && errno != EEXIST) || chown(path, id, gid) < 0)
        return error_sys(err, errno, "create %s", path);
    if ((!has_group && add_line("/etc/group", 0644, err, "%s:x:%u:\n", name, gid) < 0) ||
        add_line("/etc/passwd", 0644, err, "%s:x:%u:%u::%s:%s\n", name, id, gid, path, shell) < 0 ||
        add_line("/etc/shadow", 0, err, "%s:*:1::::::\n", name) < 0)
        return -1;

    /* The rule is written even if sudo is missing, since a later build step may install it. */
    mkdir("/etc/sudoers.d", 0755);
    snprintf(path, sizeof(path), "/etc/sudoers.d/%s", name);
    return add_line(path, 0440, err, "%s ALL=(ALL:ALL) NOPASSWD: ALL\n", name);
}

int account_ensure_user(char **argv, struct error *err)
{
    struct account account;
    char name[LOGIN_NAME_MAX];

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(argv[0], ":"), argv[0]);
    if ((account_find(name, &account, err) < 0 && add_user(name, err) < 0) ||
        account_find(argv[0], &account, err) < 0)
        return -1;
    fputs(access(account.home, F_OK) == 0 ? account.home : "/", stdout);
    return 0;
}

struct file_owner account_helper_owner(void)
{
    char *text = getenv(HELPER_OWNER);
    struct file_owner owner = { 0 };

    if (text) {
        owner.uid = (uid_t)strtoul(text, &text, 10);
        owner.gid = (gid_t)strtoul(text + 1, NULL, 10);
    }
    return owner;
}

const char *account_helper_home(void)
{
    const char *home = getenv("HOME");

    return home ? home : "/";
}
