#include "guest/agent/new_user.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/account.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

enum { FIRST_ID = 1000, NAME_MAX_BYTES = 32 };

/* With `mode` 0, a file that is missing stays so. */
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

/* An id without a name is given as its number. */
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

    /* Also without sudo, which a later step may install. */
    mkdir("/etc/sudoers.d", 0755);
    snprintf(path, sizeof(path), "/etc/sudoers.d/%s", name);
    return add_line(path, 0440, err, "%s ALL=(ALL:ALL) NOPASSWD: ALL\n", name);
}

int new_user_ensure(char **argv, struct error *err)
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
