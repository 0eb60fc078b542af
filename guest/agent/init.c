#include "guest/agent/init.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/boot_id.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/folders.h"
#include "guest/agent/identity.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define UNITS "/run/systemd/system/"
#define LIBRARY "libsystemd-shared-"
#define HEX_8 "[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

enum { OLDEST_VERSION = 244, HAS_DEFAULT_OOM_SCORE = 250 };

static pid_t systemd;
static int systemd_pidfd = -1;

/* systemd's private library has the version in its name. Returns 0 if there is none. */
static long find_version(void)
{
    AUTO(globfree) glob_t found = { 0 };

    if (glob("{/usr,}/{lib,lib64,lib/*-linux-*}/systemd/" LIBRARY "*.so", GLOB_BRACE, NULL, &found))
        return 0;
    return strtol(strrchr(found.gl_pathv[0], '/') + strlen("/" LIBRARY), NULL, 10);
}

static const char *find_systemd(void)
{
    static const char *const paths[] = { "/usr/lib/systemd/systemd", "/lib/systemd/systemd" };

    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (access(paths[i], X_OK) == 0 && find_version() >= OLDEST_VERSION)
            return paths[i];
    return NULL;
}

/* The OOM killer spares systemd, as it spares a machine's process 1. Services must not inherit
 * that. */
static int configure_oom_score(struct error *err)
{
    bool by_default = find_version() >= HAS_DEFAULT_OOM_SCORE;
    const char *folder = by_default ? "/run/systemd/system.conf.d" : UNITS "service.d";
    char path[64];

    folders_make(folder);
    snprintf(path, sizeof(path), "%s/00-ramet.conf", folder);
    return identity_rewrite(path, by_default ? "[Manager]\nDefault" : "[Service]\n",
                            "OOMScoreAdjust=0\n", 0644, err);
}

/* These settings are in /run, so the image's own in /etc overrule them. */
static int configure(struct error *err)
{
    static const char *const masked[] = {
        UNITS "getty.target",
        UNITS "kmod-static-nodes.service", /* the agent has made them */
        UNITS "systemd-firstboot.service",
        UNITS "systemd-machine-id-commit.service", /* would take the file from the reseal */
        UNITS "systemd-networkd-wait-online.service",
        UNITS "systemd-remount-fs.service",
        UNITS "systemd-udev-trigger.service", /* would rename eth0 */
        UNITS "tmp.mount",                    /* would hide the files in /tmp */
    };

    folders_make(UNITS "systemd-journald.service.d");
    folders_make("/run/tmpfiles.d");
    for (size_t i = 0; i < COUNT_OF(masked); i++)
        if (symlink("/dev/null", masked[i]) < 0 && errno != EEXIST)
            return error_sys(err, errno, "create %s", masked[i]);
    /* Each fork restarts journald. And Debian 12 would empty /tmp at each boot. */
    if (identity_rewrite(UNITS "systemd-journald.service.d/ramet.conf",
                         "[Unit]\nStartLimitIntervalSec=0", "\n", 0644, err) < 0 ||
        configure_oom_score(err) < 0)
        return -1;
    return identity_rewrite("/run/tmpfiles.d/tmp.conf", "d /tmp 1777 root root -", "\n", 0644, err);
}

static int replace_proc(const char *path)
{
    if (umount2(path, MNT_DETACH) < 0)
        return -1;
    return mount("proc", path, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
}

/* Runs in the new namespaces. Sends an errno, and goes on once the agent has closed `agent`. */
static void become_systemd(const char *path, int agent)
{
    static char *const environment[] = { "container=ramet", "TERM=dumb", NULL };
    sigset_t none;

    setsid();
    signal(SIGPIPE, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    /* The mounts are shared anew, so that no change here reaches the agent's namespace. */
    int failure = mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
                          replace_proc("/proc") < 0 || replace_proc(UNCOVERED_PROC) < 0 ||
                          mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL) < 0 ||
                          cgroup_enter_namespace() < 0 ||
                          io_write_text(AT_FDCWD, "/proc/self/oom_score_adj", "-1000") < 0
                      ? errno
                      : 0;
    if (io_write_all(agent, &failure, sizeof(failure)) == 0 &&
        io_read_all(agent, &failure, 1) == 0 && !failure)
        execve(path, (char *const[]){ (char *)path, NULL }, environment);
    _exit(126);
}

static int start(const char *path, struct error *err)
{
    AUTO(closep) int pidfd = -1;
    struct clone_args arguments = { .flags = CLONE_NEWPID | CLONE_NEWNS | CLONE_PIDFD,
                                    .pidfd = (uintptr_t)&pidfd,
                                    .exit_signal = SIGCHLD };
    int failure = ECHILD;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, errno, "start systemd");

    AUTO(closep) int ours = ends[0];
    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
    if (pid == 0) {
        closep(&ours);
        become_systemd(path, ends[1]);
    }
    if (pid < 0)
        failure = errno;
    close(ends[1]);
    io_read_all(ours, &failure, sizeof(failure));
    if (!failure && cgroup_move_into_workload(pid, "init.scope") < 0)
        failure = errno;
    if (failure && pid > 0)
        kill(pid, SIGKILL);
    if (failure)
        return error_sys(err, failure, "start systemd");
    systemd = pid;
    systemd_pidfd = take_fd(&pidfd);
    return 0;
}

int init_op(struct reader *args, struct writer *reply, struct error *err)
{
    const char *path = systemd ? NULL : find_systemd();

    if (get_u8(args) && path && (configure(err) < 0 || start(path, err) < 0))
        return -1;
    put_u8(reply, path || systemd);
    put_u8(reply, systemd != 0);
    return 0;
}

int init_pidfd(void)
{
    return systemd_pidfd;
}

int init_enter_root(void)
{
    return systemd ? folders_enter_root(systemd) : -1;
}

int init_hide(struct error *err)
{
    if (access("/run/systemd/private", F_OK) < 0)
        return 0;
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/run", NULL, MS_SLAVE, NULL) < 0 ||
        mount("tmpfs", "/run/systemd", "tmpfs", MS_RDONLY, NULL) < 0 ||
        (mount("tmpfs", "/run/dbus", "tmpfs", MS_RDONLY, NULL) < 0 && errno != ENOENT))
        return error_sys(err, errno, "hide the frozen systemd");
    return 0;
}

/* NSpid lists a process's ids, from the agent's namespace inward. */
pid_t init_inner_pid(pid_t pid)
{
    static const char field[] = "\nNSpid:";
    char path[32];
    char text[4096];

    if (!systemd)
        return pid;
    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    io_read_text(AT_FDCWD, path, text, sizeof(text));

    const char *outer = strstr(text, field);
    const char *inner = outer ? strpbrk(outer + strlen(field) + 1, "\t\n") : NULL;
    return inner && *inner == '\t' ? (pid_t)strtol(inner, NULL, 10) : pid;
}

/* In a PID namespace, reboot(2) kills process 1: by SIGHUP to restart, and by SIGINT to halt. */
void init_note_exit(pid_t pid, int status)
{
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

    if (pid != systemd)
        return;
    if (signal != SIGHUP && signal != SIGINT)
        fprintf(stderr, AGENT_FATAL "systemd ended with %s %d\n", signal ? "signal" : "status",
                signal ? signal : WEXITSTATUS(status));
    sync();
    reboot(signal == SIGHUP ? RB_AUTOBOOT : RB_POWER_OFF);
}

/*
 * journalctl reads only the folder of the present machine id, and `systemctl status` only the
 * entries of the present boot id. journald reads both ids once, so it is restarted, which keeps the
 * services' streams open.
 */
void init_renew_journal(const char *machine_id)
{
    AUTO(globfree) glob_t found = { 0 };
    char path[PATH_MAX];

    if (!systemd)
        return;
    glob("/{run,var}/log/journal/" HEX_8 HEX_8 HEX_8 HEX_8, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *old = found.gl_pathv[i];

        snprintf(path, sizeof(path), "%.*s/%s", (int)(strrchr(old, '/') - old), old, machine_id);
        rename(old, path);
    }
    cgroup_signal_service("systemd-journald", SIGTERM);
}
