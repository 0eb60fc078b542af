#include "guest/agent/hostname.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/folders.h"
#include "guest/agent/identity.h"
#include "guest/agent/init.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <string.h>

#define OWN_HOST_ADDRESS "127.0.1.1\t"

enum { HOSTS_MAX_BYTES = 64 * 1024 };

/* Replaces the hostname's line in /etc/hosts, and keeps what the workload has added there. */
static int rename_in_hosts(const char *name, struct error *err)
{
    char text[HOSTS_MAX_BYTES];
    char line[128];
    ssize_t size = io_read_text(AT_FDCWD, "/etc/hosts", text, sizeof(text));

    /*
     * An unreadable or huge file is left alone: the name then does not resolve, which is still
     * safe.
     */
    if (size < 0 || size == HOSTS_MAX_BYTES - 1)
        return 0;

    char *ours = strstr(text, "\n" OWN_HOST_ADDRESS);
    if (ours) {
        const char *rest = strchrnul(ours + 1, '\n');
        memmove(ours, rest, strlen(rest) + 1);
    }
    size_t length = strlen(text);
    snprintf(line, sizeof(line), "%s" OWN_HOST_ADDRESS "%s\n",
             length > 0 && text[length - 1] == '\n' ? "" : "\n", name);
    return identity_rewrite("/etc/hosts", text, line, 0644, err);
}

static int rename_in_files(const char *name, struct error *err)
{
    if (identity_rewrite("/etc/hostname", name, "\n", 0644, err) < 0)
        return -1;
    return rename_in_hosts(name, err);
}

static bool has_fuse_mount(pid_t pid)
{
    char path[32];
    AUTO(freep) char *line = NULL;
    size_t capacity = 0;

    snprintf(path, sizeof(path), "/proc/%d/mountinfo", pid);

    AUTO(fclosep) FILE *mounts = fopen(path, "re");
    while (mounts && getline(&line, &capacity, mounts) > 0)
        if (strstr(line, " - fuse"))
            return true;
    return false;
}

/* A container has its own copies of the files. They may be read-only, or on a frozen FUSE server.
 */
static void rename_in_container(pid_t pid, const char *old, const char *name)
{
    AUTO(folders_leave_root) int outer = has_fuse_mount(pid) ? -1 : folders_enter_root(pid);
    char text[HOST_NAME_MAX + 2];
    struct error ignored;

    if (outer >= 0 && io_read_text(AT_FDCWD, "/etc/hostname", text, sizeof(text)) > 0 &&
        strcmp(strsep(&(char *){ text }, "\n"), old) == 0)
        rename_in_files(name, &ignored);
}

/*
 * A service with ProtectHostname, or a container on the guest's network, has a copy of the name in
 * a UTS namespace of its own. A namespace that has been given another name keeps that.
 */
static int rename_namespaces(const struct process_scan *scan, const char *name)
{
    AUTO(closep) int own = scan->count ? open("/proc/self/ns/uts", O_RDONLY | O_CLOEXEC) : -1;
    char old[HOST_NAME_MAX + 1] = "";
    char theirs[HOST_NAME_MAX + 1];
    char path[32];

    gethostname(old, sizeof(old));

    int result = sethostname(name, strlen(name));
    for (size_t i = 0; own >= 0 && result == 0 && i < scan->count; i++) {
        snprintf(path, sizeof(path), "/proc/%d/ns/uts", scan->processes[i].thread);

        AUTO(closep) int namespace = open(path, O_RDONLY | O_CLOEXEC);
        if (namespace < 0 || setns(namespace, CLONE_NEWUTS) < 0 ||
            gethostname(theirs, sizeof(theirs)) < 0 || strcmp(theirs, old) != 0)
            continue;
        rename_in_container(scan->processes[i].thread, old, name);
        result = sethostname(name, strlen(name));
    }
    if (own >= 0 && setns(own, CLONE_NEWUTS) < 0)
        abort();
    return result;
}

int hostname_set(const struct process_scan *scan, const char *name, struct error *err)
{
    if (rename_namespaces(scan, name) < 0)
        return error_sys(err, errno, "set the hostname");

    IN_WORKLOADS_ROOT;
    return rename_in_files(name, err);
}
