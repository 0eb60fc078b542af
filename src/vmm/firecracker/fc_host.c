#include "vmm/firecracker/fc_host.h"

#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"
#include "jail/fuse.h"
#include "jail/jail.h"
#include "vmm/firecracker/fc_config.h"

#include <fcntl.h>
#include <sys/ptrace.h>

enum { RETRY_MS = 60 * 1000 };

/* Starts a process that only waits, in the place of Firecracker. */
static int start_sleeper(bool with_disk, struct process *out, struct error *err)
{
    const char *const argv[] = { "/bin/sleep", "60", NULL };
    AUTO(closep) int cwd = dir_open(AT_FDCWD, "/", err);
    struct jail_spec jail = { 0 };
    uint32_t mechanisms;
    int fds[FC_FD_COUNT];

    memset(fds, -1, sizeof(fds));
    if (cwd < 0 || (with_disk && fc_config_add_server(&jail, fds, err) < 0))
        return -1;
    return jail_spawn(
        &jail,
        &(struct process_spec){
            .path = argv[0], .argv = argv, .fds = fds, .fd_count = FC_FD_COUNT, .cwd = cwd },
        out, &mechanisms, err);
}

static int try_fuse(struct error *err)
{
    AUTO(process_kill_group) struct process sleeper = PROCESS_NONE;

    return start_sleeper(true, &sleeper, err) < 0 ? error_wrap(err, "a trial of the jail failed")
                                                  : 0;
}

static int try_ptrace(struct error *err)
{
    AUTO(process_kill) struct process sleeper = PROCESS_NONE;

    if (start_sleeper(false, &sleeper, err) < 0)
        return -1;
    if (ptrace(PTRACE_SEIZE, sleeper.pid, 0L, 0L) < 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the daemon may not use ptrace on its own children (%s): see "
                         "kernel.yama.ptrace_scope, a container's seccomp profile, or a debugger",
                         g_strerror(errno));
    return 0;
}

struct trial {
    int (*run)(struct error *err);
    GMutex lock;
    bool passed;
    int64_t retry_ms;
    struct error failure;
};

/* A failure that is not the host's refusal may pass at once, as when descriptors have run out. */
static int check(struct trial *trial, struct error *err)
{
    LOCKED(&trial->lock);

    if (!trial->passed && clock_monotonic_ms() >= trial->retry_ms) {
        trial->passed = trial->run(&trial->failure) == 0;
        if (!trial->passed && trial->failure.kind == ERROR_UNSUPPORTED)
            trial->retry_ms = clock_monotonic_ms() + RETRY_MS;
        else if (!trial->passed)
            log_warn("try the host out for Firecracker: %s", trial->failure.message);
    }
    if (!trial->passed)
        *err = trial->failure;
    return trial->passed ? 0 : -1;
}

int fc_host_check_fuse(struct error *err)
{
    static struct trial trial = { .run = try_fuse };

    if (!jail_is_on())
        return error_set(err, ERROR_UNSUPPORTED, "the jail is off");
    if (faccessat(AT_FDCWD, FUSE_DEVICE, R_OK | W_OK, AT_EACCESS) < 0)
        return error_set(err, ERROR_UNSUPPORTED, FUSE_DEVICE " %s",
                         errno == ENOENT
                             ? "is missing: run 'sudo modprobe fuse', or pass the device into this "
                               "container"
                             : "is closed to you: give it its usual mode, 0666");
    return check(&trial, err);
}

int fc_host_check_ptrace(struct error *err)
{
    static struct trial trial = { .run = try_ptrace };

    return check(&trial, err);
}
