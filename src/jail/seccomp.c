#include "jail/seccomp.h"

#include "base/file.h"
#include "base/lock.h"
#include "base/scope.h"

#include <assert.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

/*
 * No call in this list changes a file's mode, owner, times or attributes, which the kernel would
 * allow even through a read-only descriptor. None widens a mapping to other parts of its file, as
 * mremap would: a VMM may see only its own parts of memory segments and of images' layers.
 */
static const char allowed[] =
    "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek "
    "open openat close close_range dup dup2 dup3 pipe pipe2 memfd_create unlink umask "
    "stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 "
    "readlink readlinkat getdents64 getcwd fsync fdatasync ftruncate fallocate fadvise64 "
    "brk mmap munmap mprotect madvise msync mincore membarrier "
    "execve exit exit_group wait4 arch_prctl prctl seccomp set_tid_address set_robust_list rseq "
    "futex sched_yield sched_getaffinity getcpu restart_syscall "
    "rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend "
    "sigaltstack signalfd4 "
    "poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 "
    "timerfd_create timerfd_settime timerfd_gettime nanosleep clock_nanosleep "
    "clock_gettime clock_getres gettimeofday time "
    "getpid getppid gettid getuid geteuid getgid getegid getresuid getresgid getpgrp "
    "uname sysinfo getrandom getrusage getrlimit setrlimit "
    "socketpair bind listen accept accept4 connect shutdown getsockname getpeername "
    "getsockopt setsockopt sendto sendmsg recvfrom recvmsg";

enum {
    ALL_BITS = -1,
    NEW_NAMESPACES = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNET |
                     CLONE_NEWUTS | CLONE_NEWCGROUP,
    FILTER_MAX_BYTES = BPF_MAXINSNS * sizeof(struct sock_filter),
};

static const struct {
    int call;
    unsigned argument;
    int mask;
    unsigned value;
} allowed_if[] = {
    { SCMP_SYS(clone), 0, CLONE_THREAD | NEW_NAMESPACES, CLONE_THREAD },
    { SCMP_SYS(prlimit64), 0, ALL_BITS, 0 }, /* its own limits, and not the disk server's */
    { SCMP_SYS(socket), 0, ALL_BITS, AF_UNIX },
    { SCMP_SYS(ioctl), 1, _IOC_TYPEMASK << _IOC_TYPESHIFT, KVMIO << _IOC_TYPESHIFT },
    { SCMP_SYS(ioctl), 1, ALL_BITS, FIONBIO },
    { SCMP_SYS(ioctl), 1, ALL_BITS, FIONREAD },
    { SCMP_SYS(ioctl), 1, ALL_BITS, FIOCLEX },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNSETIFF },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNSETOFFLOAD },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNSETVNETHDRSZ },
    /* Locks and leases are left out: one VMM could use them to keep others from a shared file. */
    { SCMP_SYS(fcntl), 1, ALL_BITS, F_DUPFD },
    { SCMP_SYS(fcntl), 1, ALL_BITS, F_DUPFD_CLOEXEC },
    { SCMP_SYS(fcntl), 1, ALL_BITS, F_GETFD },
    { SCMP_SYS(fcntl), 1, ALL_BITS, F_SETFD },
    { SCMP_SYS(fcntl), 1, ALL_BITS, F_GETFL },
    { SCMP_SYS(fcntl), 1, ALL_BITS, F_SETFL },
    { SCMP_SYS(fcntl), 1, ALL_BITS, F_ADD_SEALS },
};

/* Each call that sends a signal, and which of its arguments that is. */
static const int signalling[][2] = { { SCMP_SYS(kill), 1 },
                                     { SCMP_SYS(tkill), 1 },
                                     { SCMP_SYS(tgkill), 2 } };

/*
 * Allows any signal but SIGSTOP, the only one that would make a FUSE server stand still. Whoever
 * then read the VMM's files or memory would wait for ever. Each block is an aligned power of two.
 */
static int allow_signals(scmp_filter_ctx rules, int call, unsigned argument)
{
    static const unsigned blocks[][2] = { { 0, 16 }, { 16, 2 },  { 18, 1 }, { 20, 4 },
                                          { 24, 8 }, { 32, 32 }, { 64, 1 } };
    int result = 0;

    static_assert(SIGSTOP == 19, "the blocks leave it out");
    for (size_t i = 0; result == 0 && i < COUNT_OF(blocks); i++)
        result = seccomp_rule_add(
            rules, SCMP_ACT_ALLOW, call, 1,
            SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, ~(blocks[i][1] - 1), blocks[i][0]));
    return result;
}

/* Returns 0 or a negative errno. */
static int add_rules(scmp_filter_ctx rules, unsigned extras)
{
    bool may_fork = extras & SECCOMP_FORKS;
    g_auto(GStrv) names = g_strsplit(allowed, " ", -1);
    int result = seccomp_attr_set(rules, SCMP_FLTATR_CTL_OPTIMIZE, 2);

    for (char **name = names; result == 0 && *name; name++)
        result = seccomp_rule_add(rules, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*name), 0);
    for (size_t i = 0; result == 0 && i < COUNT_OF(allowed_if); i++)
        result = seccomp_rule_add(rules, SCMP_ACT_ALLOW, allowed_if[i].call, 1,
                                  SCMP_CMP(allowed_if[i].argument, SCMP_CMP_MASKED_EQ,
                                           (uint32_t)allowed_if[i].mask, allowed_if[i].value));
    for (size_t i = 0; result == 0 && i < COUNT_OF(signalling); i++)
        result = allow_signals(rules, signalling[i][0], (unsigned)signalling[i][1]);
    if (result == 0 && may_fork)
        result = seccomp_rule_add(rules, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                                  SCMP_A0(SCMP_CMP_MASKED_EQ, NEW_NAMESPACES, 0));
    if (result == 0 && may_fork)
        result = seccomp_rule_add(rules, SCMP_ACT_ALLOW, SCMP_SYS(vfork), 0);
    if (result == 0 && (extras & SECCOMP_RENAMES))
        result = seccomp_rule_add(rules, SCMP_ACT_ALLOW, SCMP_SYS(renameat), 0);
    if (result == 0 && (extras & SECCOMP_RENAMES))
        result = seccomp_rule_add(rules, SCMP_ACT_ALLOW, SCMP_SYS(unlinkat), 0);
    /* depmod gives up if it cannot set the mode of its output, so the call seems to succeed. */
    if (result == 0 && (extras & SECCOMP_RENAMES))
        result = seccomp_rule_add(rules, SCMP_ACT_ERRNO(0), SCMP_SYS(fchmod), 0);
    return result;
}

/* Other calls fail with ENOSYS, which makes libc fall back from a newer call to an older one. */
static GBytes *compile(unsigned extras, struct error *err)
{
    AUTO(closep) int file = file_anonymous("seccomp filter", NULL, 0, err);
    scmp_filter_ctx rules = file < 0 ? NULL : seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int result = rules ? add_rules(rules, extras) : -ENOMEM;

    if (result == 0)
        result = seccomp_export_bpf(rules, file);
    seccomp_release(rules);
    if (result == 0 && lseek(file, 0, SEEK_SET) == 0)
        return file_read_fd(file, "the seccomp filter", FILTER_MAX_BYTES, err);
    error_sys(err, -result, "compile the seccomp filter");
    return NULL;
}

GBytes *seccomp_filter(unsigned extras, struct error *err)
{
    static GMutex lock;
    static GBytes *compiled[SECCOMP_VARIANTS];

    LOCKED(&lock);
    if (!compiled[extras])
        compiled[extras] = compile(extras, err);
    return compiled[extras] ? g_bytes_ref(compiled[extras]) : NULL;
}

int seccomp_enter(GBytes *filter)
{
    const struct sock_fprog program = {
        .len = (unsigned short)(g_bytes_get_size(filter) / sizeof(struct sock_filter)),
        .filter = (struct sock_filter *)g_bytes_get_data(filter, NULL),
    };

    return prctl(PR_SET_SECCOMP, (unsigned long)SECCOMP_MODE_FILTER, &program);
}
