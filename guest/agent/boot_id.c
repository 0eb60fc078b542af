#include "guest/agent/boot_id.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define OUR_FILE IDENTITY_PRIVATE "/boot_id"
#define FILE_IN_PROC "/sys/kernel/random/boot_id"

/* This is NS_MNT_GET_NEXT of Linux 6.12. Its argument has 16 bytes, and may be NULL. */
#define NEXT_MOUNT_NAMESPACE _IOR(0xb7, 11, uint64_t[2])

/* A lookup can hang, since a path can lead through a FUSE mount whose server is frozen. */
enum { LOOKUP_TIMEOUT_S = 2 };

/* A line of mountinfo. */
struct proc_mount {
    uint64_t id;
    const char *root; /* the part of proc that the mount shows; empty for all of proc */
    const char *path;
};

/* The mount namespace to work in, and the agent's own, from which alone OUR_FILE can be cloned. */
struct visit {
    int target;
    int home;
};

/* Undoes mountinfo's octal escapes. */
static char *unescape(char *text)
{
    char *to = text;

    for (const char *from = text; *from; to++) {
        bool escape = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;

        *to =
            (char)(escape ? (from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0') : *from);
        from += escape ? 4 : 1;
    }
    *to = '\0';
    return text;
}

/* Parses `line` in place. Returns true only for a mount of proc that shows boot_id. */
static bool parse_mount(char *line, struct proc_mount *out)
{
    enum { ID, PARENT, DEVICE, ROOT, PATH, FIELDS };
    char *fields[FIELDS];

    if (!strstr(line, " - proc "))
        return false;
    for (int i = 0; i < FIELDS; i++)
        if (!(fields[i] = strsep(&line, " ")))
            return false;
    *out = (struct proc_mount){ .id = strtoull(fields[ID], NULL, 10),
                                .root = strcmp(fields[ROOT], "/") ? fields[ROOT] : "",
                                .path = unescape(fields[PATH]) };

    const char *ending = strstr(out->path, UNCOVERED_PROC);
    return strncmp(FILE_IN_PROC, out->root, strlen(out->root)) == 0 &&
           !(ending && strcmp(ending, UNCOVERED_PROC) == 0);
}

static int clone_mounts(int dir, const char *path)
{
    struct mount_attr private = { .propagation = MS_PRIVATE };
    const unsigned flags = AT_EMPTY_PATH | AT_RECURSIVE;
    AUTO(closep) int tree = open_tree(dir, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | flags);

    return tree < 0 || mount_setattr(tree, "", flags, &private, sizeof(private)) < 0
               ? -1
               : take_fd(&tree);
}

/*
 * A container has no UNCOVERED_PROC, but needs an uncovered proc to start containers of its own. So
 * it gets a copy of its proc, with the same masks, at a place that a second mount then hides.
 */
static int keep_uncovered_copy(const char *path)
{
    AUTO(closep) int proc = open(path, O_PATH | O_CLOEXEC);
    AUTO(closep) int copy = clone_mounts(proc, "");
    AUTO(closep) int lid = clone_mounts(proc, "sys/kernel");

    return copy < 0 || lid < 0 ||
                   move_mount(copy, "", proc, "sys/kernel/random", MOVE_MOUNT_F_EMPTY_PATH) < 0
               ? -1
               : move_mount(lid, "", proc, "sys/kernel", MOVE_MOUNT_F_EMPTY_PATH);
}

static int cover_mount(const struct visit *visit, const struct proc_mount *mount)
{
    char path[PATH_MAX];
    struct statx status;

    /* If the path leads into another mount, this mount's boot_id is already covered or hidden. */
    snprintf(path, sizeof(path), "%s%s", mount->path, &FILE_IN_PROC[strlen(mount->root)]);
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_MNT_ID, &status) < 0 ||
        status.stx_mnt_id != mount->id)
        return 0;
    if (!*mount->root && access(UNCOVERED_PROC "/sys", F_OK) < 0 &&
        keep_uncovered_copy(mount->path) < 0)
        return -1;
    if (setns(visit->home, CLONE_NEWNS) < 0)
        return -1;

    AUTO(closep) int ours = clone_mounts(AT_FDCWD, OUR_FILE);
    return ours < 0 || setns(visit->target, CLONE_NEWNS) < 0
               ? -1
               : move_mount(ours, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH);
}

/* Runs in a process of its own, because entering a mount namespace also changes the root. */
static int cover_mounts(int namespace)
{
    AUTO(closep) int self = open("/proc/self", O_PATH | O_CLOEXEC);
    AUTO(closep) int home = openat(self, "ns/mnt", O_RDONLY | O_CLOEXEC);
    const struct visit visit = { .target = namespace < 0 ? home : namespace, .home = home };
    AUTO(freep) char *text = NULL;
    size_t capacity = 0;

    if (home < 0 || setns(visit.target, CLONE_NEWNS) < 0)
        return -1;

    /* The whole list is read first, because the loop below adds mounts. */
    AUTO(fclosep) FILE *list = fdopen(openat(self, "mountinfo", O_RDONLY | O_CLOEXEC), "r");
    if (!list)
        return -1;
    if (getdelim(&text, &capacity, '\0', list) < 0)
        return ferror(list) ? -1 : 0;

    char *rest = text;
    for (char *line; (line = strsep(&rest, "\n"));) {
        struct proc_mount mount;

        if (!parse_mount(line, &mount))
            continue;
        alarm(LOOKUP_TIMEOUT_S);
        if (cover_mount(&visit, &mount) < 0)
            return -1;
    }
    return 0;
}

/* Covers boot_id throughout one mount namespace. A `namespace` of -1 means the agent's own. */
static int cover_namespace(int namespace, struct error *err)
{
    pid_t child = fork();
    int status;

    if (child == 0)
        _exit(cover_mounts(namespace) < 0 ? errno : 0);
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return error_sys(err, errno, "mount over boot_id");
    if (status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM))
        return error_sys(err, WIFEXITED(status) ? WEXITSTATUS(status) : EINTR,
                         "mount over boot_id");
    return 0;
}

/* The kernel's list includes namespaces that only a thread, a descriptor or a mount keeps alive. */
static int cover_listed_namespaces(int last_at_boot, struct error *err)
{
    AUTO(closep) int namespace = ioctl(last_at_boot, NEXT_MOUNT_NAMESPACE, NULL);

    while (namespace >= 0) {
        AUTO(closep) int current = take_fd(&namespace);

        if (cover_namespace(current, err) < 0)
            return -1;
        namespace = ioctl(current, NEXT_MOUNT_NAMESPACE, NULL);
    }
    return errno == ENOENT ? 0 : error_sys(err, errno, "list the mount namespaces");
}

static int cover_namespaces_of_processes(struct error *err)
{
    AUTO(closedirp) DIR *proc = opendir("/proc");
    AUTO(writer_clear) struct writer seen = { 0 };

    if (!proc)
        return error_sys(err, errno, "list /proc");
    for (const struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct stat status;
        char path[32];

        snprintf(path, sizeof(path), "%d/ns/mnt", pid);
        if (pid < 1 || getsid(pid) <= 0 || fstatat(dirfd(proc), path, &status, 0) < 0 ||
            (seen.size && memmem(seen.data, seen.size, &status.st_ino, sizeof(status.st_ino))))
            continue;
        put_raw(&seen, &status.st_ino, sizeof(status.st_ino));

        AUTO(closep) int namespace = pid > 1 ? openat(dirfd(proc), path, O_RDONLY | O_CLOEXEC) : -1;
        if (namespace >= 0 && cover_namespace(namespace, err) < 0)
            return -1;
    }
    return 0;
}

static int newest_namespace(void)
{
    AUTO(closep) int newest = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);

    for (int next; (next = ioctl(newest, NEXT_MOUNT_NAMESPACE, NULL)) >= 0; newest = next)
        close(newest);
    return errno == ENOENT ? take_fd(&newest) : -1;
}

int boot_id_prepare(struct boot_id *boot_id, struct error *err)
{
    if (mkdir(UNCOVERED_PROC, 0700) < 0 ||
        mount("proc", UNCOVERED_PROC, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return error_sys(err, errno, "mount " UNCOVERED_PROC);
    if (identity_cover(OUR_FILE, "\n", "/proc" FILE_IN_PROC, err) < 0)
        return -1;
    boot_id->last_namespace = newest_namespace();
    boot_id->own_mounts = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    return boot_id->own_mounts < 0 ? error_sys(err, errno, "open /proc/self/mountinfo") : 0;
}

int boot_id_set(const struct boot_id *boot_id, const char *id, struct error *err)
{
    struct pollfd changed = { .fd = boot_id->own_mounts, .events = POLLPRI };

    if (identity_rewrite(OUR_FILE, id, "\n", 0644, err) < 0 ||
        (poll(&changed, 1, 0) != 0 && cover_namespace(-1, err) < 0))
        return -1;
    return boot_id->last_namespace < 0 ? cover_namespaces_of_processes(err)
                                       : cover_listed_namespaces(boot_id->last_namespace, err);
}
