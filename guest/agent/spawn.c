#include "guest/agent/spawn.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/account.h"
#include "guest/agent/authority.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/init.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

static int attach_stdio(const struct spawn *spawn, const struct account *account, struct error *err)
{
    for (int i = 0; i < 3; i++) {
        int fd = spawn->stdio[i] < 0 ? open("/dev/null", O_RDWR | O_CLOEXEC) : spawn->stdio[i];
        /* The user must own each pipe, because opening /dev/stdout opens the pipe anew. */
        if (fd < 0 || dup2(fd, i) < 0 ||
            (spawn->stdio[i] >= 0 &&
             fchown(i, account->uid, spawn->terminal ? (gid_t)-1 : account->gid) < 0))
            return error_sys(err, errno, "attach the standard streams");
    }
    if (spawn->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return error_sys(err, errno, "attach the terminal");
    return 0;
}

static void set_environment(const struct spawn *spawn, const struct account *account)
{
    char owner[32];

    clearenv();
    setenv("PATH", DEFAULT_PATH, 1);
    setenv("HOME", account->home, 1);
    setenv("USER", account->name, 1);
    setenv("LOGNAME", account->name, 1);
    authority_set_variables();
    for (const char *const *entry = spawn->environment; *entry; entry++)
        putenv((char *)*entry);
    if (spawn->helper) {
        snprintf(owner, sizeof(owner), "%u:%u", account->uid, account->gid);
        setenv(HELPER_OWNER, owner, 1);
    }
}

/* Runs in the child: becomes the user and executes the program. Returns only on failure. */
static int become(const struct spawn *spawn, struct error *err)
{
    struct account account;
    sigset_t none;

    setsid();
    signal(SIGPIPE, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (cgroup_enter_namespace() < 0 || (init_pidfd() >= 0 && setns(init_pidfd(), CLONE_NEWNS) < 0))
        return error_sys(err, errno, "enter the workload's namespaces");
    if (account_find(spawn->user, &account, err) < 0 || attach_stdio(spawn, &account, err) < 0)
        return -1;
    set_environment(spawn, &account);

    if (!spawn->helper && (setgroups(account.group_count, account.groups) < 0 ||
                           setgid(account.gid) < 0 || setuid(account.uid) < 0))
        return error_sys(err, errno, "become user %s", account.name);

    char home_relative[PATH_MAX];
    const char *cwd = account_expand(spawn->cwd[0] ? spawn->cwd : "/", account.home, home_relative);
    /* As at a login, a user whose home is missing starts at the top. */
    if (chdir(cwd) < 0 && !spawn->helper && (strcmp(spawn->cwd, "~") != 0 || chdir("/") < 0)) {
        error_sys(err, errno, "cannot enter the working directory %s", cwd);
        return error_as(err, ERROR_CANNOT_RUN);
    }

    execvp(spawn->helper ? "/proc/self/exe" : spawn->argv[0], (char *const *)spawn->argv);
    if (errno == ENOENT && !strchr(spawn->argv[0], '/'))
        return error_set(err, ERROR_NO_PROGRAM, "%s: command not found", spawn->argv[0]);
    error_sys(err, errno, "cannot run %s", spawn->argv[0]);
    return error_as(err, err->errnum == ENOENT ? ERROR_NO_PROGRAM : ERROR_CANNOT_RUN);
}

pid_t spawn_process(const struct spawn *spawn, struct error *err)
{
    /* The child starts in its cgroup, so no freeze or kill can miss it. */
    struct clone_args arguments = {
        .flags = CLONE_INTO_CGROUP,
        .exit_signal = SIGCHLD,
        .cgroup = (uint64_t)spawn->cgroup,
    };
    AUTO(closep)
    int own = init_pidfd() < 0 ? -1 : open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);

    if (init_pidfd() >= 0 && (own < 0 || setns(init_pidfd(), CLONE_NEWPID) < 0))
        return error_sys(err, errno, "enter systemd's namespace");

    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
    if (pid < 0)
        error_sys(err, errno, "start a process in the guest");
    if (pid == 0) {
        become(spawn, err);
        io_write_all(spawn->failure, err, sizeof(*err));
        _exit(err->kind == ERROR_NO_PROGRAM ? 127 : 126);
    }
    /* The agent's other children must stay out of the workload's sight. */
    if (own >= 0 && setns(own, CLONE_NEWPID) < 0)
        abort();
    return pid;
}
