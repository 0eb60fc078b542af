#include "guest/agent/cgroup.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>

#define COMMANDS CGROUP_WORKLOAD "/commands"

enum { RESERVE_KIB = 10 * 1024, RESERVE_SHARE = 64, OPEN_FOLDERS = 8 };

/* Both are set at boot, and stay open. */
static int root = -1;
static int workload_namespace = -1;

struct path {
    char text[64];
};

static struct path command_path(uint64_t number, const char *file)
{
    struct path path;

    snprintf(path.text, sizeof(path.text), "%s/%lu/%s",
             number & CGROUP_BESIDE_WORKLOAD ? "." : COMMANDS, number & ~CGROUP_BESIDE_WORKLOAD,
             file);
    return path;
}

/*
 * Keeps some memory from the workload. A guest that runs out as a whole can thrash for minutes,
 * reading its own programs back from the image, and starve the agent. When the workload reaches its
 * limit, the kernel kills one of its processes instead.
 */
static long limit_memory(void)
{
    static const char field[] = "MemAvailable:";
    char text[512];

    io_read_text(AT_FDCWD, "/proc/meminfo", text, sizeof(text));

    const char *found = strstr(text, field);
    long available_kib = found ? strtol(found + strlen(field), NULL, 10) : 0;
    long limit_kib = MAX(available_kib - available_kib / RESERVE_SHARE - RESERVE_KIB, RESERVE_KIB);
    snprintf(text, sizeof(text), "%ldK", limit_kib);
    io_write_text(root, CGROUP_WORKLOAD "/memory.max", text);
    return limit_kib;
}

/* With nsdelegate, the workload can neither leave its cgroup nor change that cgroup's limits. */
static int open_root(void)
{
    AUTO(closep) int context = fsopen("cgroup2", FSOPEN_CLOEXEC);

    if (context < 0 || fsconfig(context, FSCONFIG_SET_FLAG, "nsdelegate", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return root = fsmount(context, FSMOUNT_CLOEXEC, 0);
}

/* A namespace's root is its creator's cgroup, so the agent enters the workload's for a moment. */
static int create_namespace(void)
{
    AUTO(closep) int own = open("/proc/self/ns/cgroup", O_RDONLY | O_CLOEXEC);

    if (io_write_text(root, CGROUP_WORKLOAD "/cgroup.procs", "0") < 0 ||
        unshare(CLONE_NEWCGROUP) < 0 ||
        (workload_namespace = open("/proc/self/ns/cgroup", O_RDONLY | O_CLOEXEC)) < 0 ||
        mount("cgroup2", "/sys/fs/cgroup", "cgroup2", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0 ||
        setns(own, CLONE_NEWCGROUP) < 0)
        return -1;
    return io_write_text(root, "cgroup.procs", "0");
}

long cgroup_prepare(struct error *err)
{
    static const char *const controllers[] = { "+cpu", "+cpuset", "+io", "+memory", "+pids" };

    if (open_root() < 0 || mkdirat(root, CGROUP_WORKLOAD, 0755) < 0 || create_namespace() < 0 ||
        mkdirat(root, COMMANDS, 0755) < 0)
        return error_sys(err, errno, "create the workload's cgroup");
    if (faccessat(root, CGROUP_WORKLOAD "/cgroup.kill", F_OK, 0) < 0)
        return error_set(err, ERROR_UNSUPPORTED, "the kernel has no cgroup.kill (Linux 5.14)");

    /* Each controller is optional. Commands need only memory's, for reports of OOM kills. */
    for (size_t i = 0; i < COUNT_OF(controllers); i++) {
        io_write_text(root, "cgroup.subtree_control", controllers[i]);
        io_write_text(root, CGROUP_WORKLOAD "/cgroup.subtree_control", controllers[i]);
    }
    io_write_text(root, COMMANDS "/cgroup.subtree_control", "+memory");
    return limit_memory();
}

int cgroup_root(void)
{
    return root;
}

int cgroup_enter_namespace(void)
{
    return setns(workload_namespace, CLONE_NEWCGROUP);
}

int cgroup_move_into_workload(pid_t pid, const char *name)
{
    char path[64];
    char number[16];

    snprintf(path, sizeof(path), CGROUP_WORKLOAD "/%s", name);
    mkdirat(root, path, 0755);
    snprintf(path, sizeof(path), CGROUP_WORKLOAD "/%s/cgroup.procs", name);
    snprintf(number, sizeof(number), "%d", pid);
    return io_write_text(root, path, number);
}

int cgroup_create(uint64_t number, struct error *err)
{
    struct path path = command_path(number, "");
    int fd = openat(root, path.text, O_PATH | O_CLOEXEC);

    if (fd >= 0)
        return fd;
    /* The workload may have removed this cgroup while it was empty. */
    if (mkdirat(root, path.text, 0755) < 0 && mkdirat(root, COMMANDS, 0755) == 0) {
        io_write_text(root, COMMANDS "/cgroup.subtree_control", "+memory");
        mkdirat(root, path.text, 0755);
    }
    fd = openat(root, path.text, O_PATH | O_CLOEXEC);
    return fd < 0 ? error_sys(err, errno, "create the cgroup %s", path.text) : fd;
}

bool cgroup_workload_is_empty(void)
{
    char events[64];

    io_read_text(root, CGROUP_WORKLOAD "/cgroup.events", events, sizeof(events));
    return strstr(events, "populated 0");
}

int cgroup_kill(uint64_t number)
{
    return io_write_text(root, command_path(number, "cgroup.kill").text, "1");
}

static int signal_listed(const char *path, int signal)
{
    int fd = openat(root, path, O_RDONLY | O_CLOEXEC);
    AUTO(fclosep) FILE *list = fd < 0 ? NULL : fdopen(fd, "r");
    char line[32];

    while (list && fgets(line, sizeof(line), list)) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid > 1)
            kill(pid, signal);
    }
    return list ? 0 : -1;
}

int cgroup_signal(uint64_t number, int signal)
{
    return signal_listed(command_path(number, "cgroup.procs").text, signal);
}

int cgroup_signal_service(const char *name, int signal)
{
    char path[128];

    snprintf(path, sizeof(path), CGROUP_WORKLOAD "/system.slice/%s.service/cgroup.procs", name);
    return signal_listed(path, signal);
}

bool cgroup_saw_oom_kill(uint64_t number)
{
    char events[256];

    io_read_text(root, command_path(number, "memory.events").text, events, sizeof(events));
    return strstr(events, "\noom_kill ") && !strstr(events, "\noom_kill 0");
}

static int remove_folder(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)place;
    return type == FTW_DP ? rmdir(path) : 0;
}

bool cgroup_remove(uint64_t number)
{
    struct path path = command_path(number, "");
    char events[64];

    if (unlinkat(root, path.text, AT_REMOVEDIR) == 0 || errno == ENOENT)
        return true;
    io_read_text(root, command_path(number, "cgroup.events").text, events, sizeof(events));
    return strstr(events, "populated 0") && nftw(io_fd_path(root, path.text).text, remove_folder,
                                                 OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0;
}
