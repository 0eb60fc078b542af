#include "guest/agent/injection/injector.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/injection/execs.h"
#include "guest/agent/injection/python.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* Returns the injector's pid, or 0. It waits until the injector listens, so no exec is missed. */
static pid_t start(void)
{
    int ends[2];
    char ready;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return 0;

    AUTO(closep) int reader = ends[0];
    pid_t pid = fork();
    if (pid == 0) {
        dup2(ends[1], STDOUT_FILENO);
        execl("/proc/self/exe", "inject", NULL);
        _exit(1);
    }
    close(ends[1]);
    return pid > 0 && io_read_all(reader, &ready, 1) == 1 ? pid : 0;
}

void injector_set_running(struct injector *injector, bool wanted)
{
    if (injector->pid && waitpid(injector->pid, NULL, WNOHANG) != 0)
        injector->pid = 0;
    if (injector->pid && !wanted) {
        kill(injector->pid, SIGTERM);
        injector->pid = 0;
    }
    if (!injector->pid && wanted && !injector->failed) {
        injector->pid = start();
        injector->failed = !injector->pid;
    }
}

int injector_run(struct error *err)
{
    struct python_hook *hook = python_hook_new(PYTHON_HOOK_PATH, err);
    sigset_t all;
    sigset_t ending;
    int signal;

    prctl(PR_SET_NAME, "ramet-inject");
    io_write_text(AT_FDCWD, "/proc/self/oom_score_adj", "-1000");
    /* No signal may end or stop the injector while it has replaced a tracee's registers. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);

    struct execs *execs = hook ? execs_watch(python_hook_inject, hook, err) : NULL;
    if (!execs || io_write_all(STDOUT_FILENO, "\n", 1) < 0)
        return -1;
    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    sigwait(&ending, &signal);
    execs_finish(execs);
    return 0;
}
