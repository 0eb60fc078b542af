#include "vmm/firecracker/fc_host.h"

#include "base/file.h"
#include "jail/fuse.h"
#include "jail/jail.h"
#include "vmm/firecracker/fc_config.h"
#include "vmm/firecracker/fc_disk.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/ptrace.h>

/* Starts a process that only waits, in the place of Firecracker. */
static int start_sleeper(bool with_disk, struct process *out, struct error *err)
{
    const char *const argv[] = { "/bin/sleep", "60", NULL };
    AUTO(closep) int cwd = dir_open(AT_FDCWD, "/", err);
    struct jail_spec jail = { 0 };
    uint32_t mechanisms;
    int fds[FC_FD_COUNT];

    memset(fds, -1, sizeof(fds));
    if (cwd < 0 || (with_disk && fc_disk_add_server(&jail, fds, err) < 0))
        return -1;
    return jail_spawn(
        &jail,
        &(struct process_spec){
            .path = argv[0], .argv = argv, .fds = fds, .fd_count = FC_FD_COUNT, .cwd = cwd },
        out, &mechanisms, err);
}

int fc_host_check_fuse(struct error *err)
{
    static atomic_bool passed;
    AUTO(process_kill_group) struct process sleeper = PROCESS_NONE;

    if (!jail_is_on())
        return error_set(err, ERROR_UNSUPPORTED, "the jail is off");
    if (passed)
        return 0;
    if (faccessat(AT_FDCWD, FUSE_DEVICE, R_OK | W_OK, AT_EACCESS) < 0)
        return error_set(err, ERROR_UNSUPPORTED, FUSE_DEVICE " %s",
                         errno == ENOENT
                             ? "is missing: run 'sudo modprobe fuse', or pass the device into this "
                               "container"
                             : "is closed to you: give it its usual mode, 0666");
    if (start_sleeper(true, &sleeper, err) < 0)
        return error_wrap(err, "a trial of the jail with FUSE failed");
    passed = true;
    return 0;
}

int fc_host_check_ptrace(struct error *err)
{
    static atomic_bool passed;
    AUTO(process_kill) struct process sleeper = PROCESS_NONE;

    if (passed)
        return 0;
    if (start_sleeper(false, &sleeper, err) < 0)
        return -1;
    if (ptrace(PTRACE_SEIZE, sleeper.pid, 0L, 0L) < 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the daemon may not use ptrace on its own children (%s): see "
                         "kernel.yama.ptrace_scope, a container's seccomp profile, or a debugger",
                         g_strerror(errno));
    passed = true;
    return 0;
}
