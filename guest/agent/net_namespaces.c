#include "guest/agent/net_namespaces.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#ifndef PIDFD_THREAD
#define PIDFD_THREAD O_EXCL /* Linux 6.9 */
#endif

void net_namespaces_clear(struct net_namespaces *found)
{
    for (size_t i = 0; i < found->count; i++)
        closep(&found->members[i].fd);
    free(found->members);
    *found = (struct net_namespaces){ 0 };
}

/*
 * The first namespace is static, and all others come from this cache. That spares an ordinary guest
 * the look at every descriptor. A kernel that does not show the cache is always searched.
 */
static bool others_may_exist(void)
{
    char text[32];

    return io_read_text(AT_FDCWD, "/sys/kernel/slab/net_namespace/total_objects", text,
                        sizeof(text)) <= 0 ||
           text[0] != '0';
}

/* Takes the descriptor, which may be -1. */
static void add(struct net_namespaces *found, int namespace)
{
    AUTO(closep) int fd = namespace;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    for (size_t i = 0; i < found->count; i++)
        if (found->members[i].inode == status.st_ino)
            return;
    found->members = reallocarray(found->members, found->count + 1, sizeof(*found->members));
    if (!found->members)
        abort();
    found->members[found->count++] = (struct net_namespace){ take_fd(&fd), status.st_ino };
}

/* The link is read first, since following it to a file could wait for a frozen FUSE server. */
static bool is_inet_socket(pid_t thread, DIR *descriptors, const char *number)
{
    static const char prefix[] = "socket:";
    char path[sizeof("/proc/4194304/fd/") + NAME_MAX];
    char text[32] = "";

    if (readlinkat(dirfd(descriptors), number, text, strlen(prefix)) < 0 ||
        strcmp(text, prefix) != 0)
        return false;
    snprintf(path, sizeof(path), "/proc/%d/fd/%s", thread, number);
    return getxattr(path, "system.sockprotoname", text, sizeof(text) - 1) > 0 &&
           (strstr(text, "TCP") || strstr(text, "UDP"));
}

static void add_of_process(struct net_namespaces *found, const struct process *process)
{
    AUTO(closep) int pidfd = -1;
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/ns/net", process->thread);
    add(found, open(path, O_RDONLY | O_CLOEXEC));

    snprintf(path, sizeof(path), "/proc/%d/fd", process->thread);
    AUTO(closedirp) DIR *descriptors = opendir(path);
    for (const struct dirent *entry; descriptors && (entry = readdir(descriptors));) {
        if (entry->d_type != DT_LNK || !is_inet_socket(process->thread, descriptors, entry->d_name))
            continue;
        if (pidfd < 0)
            pidfd = pidfd_open(process->thread, process->thread == process->pid ? 0 : PIDFD_THREAD);

        AUTO(closep) int socket = pidfd_getfd(pidfd, (int)strtol(entry->d_name, NULL, 10), 0);
        if (socket >= 0)
            add(found, ioctl(socket, SIOCGSKNS));
    }
}

int net_namespaces_find(const struct survey *survey, struct net_namespaces *found)
{
    if (!others_may_exist())
        return 0;
    add(found, open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC));
    if (found->count == 0)
        return errno == ENOENT ? 0 : -1; /* a kernel without CONFIG_NET_NS */
    for (size_t i = 0; i < survey->count; i++)
        add_of_process(found, &survey->processes[i]);
    return 0;
}
