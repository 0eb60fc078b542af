#include "guest/agent/devices.h"

#include "base/scope.h"
#include "guest/agent/folders.h"
#include "guest/agent/modules.h"

#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* Debian fixes these ids, and other distributions share the first two. */
enum { GROUP_TTY = 5, GROUP_DISK = 6, GROUP_KMEM = 15, GROUP_DIALOUT = 20 };

enum { KERNEL_EVENTS = 1, EVENT_BYTES = 8192 };

/* Any other node stays as the kernel made it. */
static const struct rule {
    const char *pattern;
    gid_t group;
    mode_t mode;
} rules[] = {
    { "/dev/tty", GROUP_TTY, 0666 },
    { "/dev/ptmx", GROUP_TTY, 0666 },
    { "/dev/tty[0-9]*", GROUP_TTY, 0620 },
    { "/dev/ttyS*", GROUP_DIALOUT, 0660 },
    { "/dev/mem", GROUP_KMEM, 0640 },
    { "/dev/port", GROUP_KMEM, 0640 },
    { "/dev/vd*", GROUP_DISK, 0660 },
    { "/dev/pmem*", GROUP_DISK, 0660 },
    { "/dev/loop*", GROUP_DISK, 0660 },
    { "/dev/dm-*", GROUP_DISK, 0660 },
    { "/dev/md[0-9]*", GROUP_DISK, 0660 },
    { "/dev/nbd*", GROUP_DISK, 0660 },
    { "/dev/zram*", GROUP_DISK, 0660 },
    { "/dev/btrfs-control", GROUP_DISK, 0660 },
    { "/dev/autofs", 0, 0644 },
    { "/dev/fuse", 0, 0666 },
    { "/dev/net/tun", 0, 0666 },
};

static void apply(const struct rule *rule, const char *path)
{
    if (chown(path, 0, rule->group) == 0)
        chmod(path, rule->mode);
}

/* A line of modules.devname is "MODULE NODE cMAJOR:MINOR", with b for a block device. */
static void create_static_nodes(void)
{
    AUTO(fclosep) FILE *list = fopen(MODULES_DIR "/modules.devname", "re");
    char line[256];
    char path[PATH_MAX];

    while (list && fgets(line, sizeof(line), list)) {
        char *rest = line;
        const char *module = strsep(&rest, " ");
        const char *node = strsep(&rest, " ");

        if (!rest || module[0] == '#' || !strchr(rest, ':'))
            continue;

        mode_t type = rest[0] == 'b' ? S_IFBLK : S_IFCHR;
        unsigned long major = strtoul(rest + 1, &rest, 10);
        snprintf(path, sizeof(path), "/dev/%s", node);
        *strrchr(path, '/') = '\0';
        folders_make(path);
        path[strlen(path)] = '/';
        mknod(path, type | 0600, makedev(major, strtoul(rest + 1, NULL, 10)));
    }
}

int devices_prepare(struct error *err)
{
    static const char *const links[][2] = {
        { "/proc/self/fd", "/dev/fd" },
        { "/proc/self/fd/0", "/dev/stdin" },
        { "/proc/self/fd/1", "/dev/stdout" },
        { "/proc/self/fd/2", "/dev/stderr" },
    };
    const struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = KERNEL_EVENTS };
    AUTO(closep)
    int events =
        socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT);

    if (events < 0 || bind(events, (const struct sockaddr *)&address, sizeof(address)) < 0)
        return error_sys(err, errno, "listen for new devices");
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (symlink(links[i][0], links[i][1]) < 0)
            return error_sys(err, errno, "create %s", links[i][1]);
    create_static_nodes();
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        AUTO(globfree) glob_t found = { 0 };

        glob(rule->pattern, 0, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++)
            apply(rule, found.gl_pathv[i]);
    }
    return take_fd(&events);
}

/* An event is "ACTION@PATH" and then fields, each of which ends with a NUL. */
void devices_service(int socket)
{
    static const char field[] = "\0DEVNAME=";
    char event[EVENT_BYTES];
    char path[PATH_MAX];

    for (ssize_t size; (size = recv(socket, event, sizeof(event) - 1, 0)) > 0;) {
        const char *name = memmem(event, (size_t)size, field, sizeof(field) - 1);

        event[size] = '\0';
        if (!name || strncmp(event, "add@", strlen("add@")) != 0)
            continue;
        snprintf(path, sizeof(path), "/dev/%s", name + sizeof(field) - 1);
        for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
            if (fnmatch(rule->pattern, path, 0) == 0)
                apply(rule, path);
    }
}
