/*
 * Starts the mapper in a static VMM, into which the daemon has mapped this program as it lies in
 * its file. So the program is linked as one segment, and must need no relocation.
 */
#include "vmm/mapper/mapper.h"
#include "vmm/mapper/serve.h"
#include "vmm/mapper/system_call.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), RETURN(SECCOMP_RET_ALLOW)
#define REQUIRE(value) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), RETURN(SECCOMP_RET_KILL_PROCESS)

/*
 * Firecracker puts a filter on each of its own threads, and this thread shares their memory. Of
 * what follows, the filter of Firecracker's main thread refuses only `poll` and a private mapping
 * of a file, and neither filter lets memory become executable.
 */
static const struct sock_filter filter[] = {
    LOAD(arch),
    REQUIRE(AUDIT_ARCH_X86_64),
    LOAD(nr),
    ALLOW(poll),
    ALLOW(accept4),
    ALLOW(recvmsg),
    ALLOW(sendto),
    ALLOW(close),
    ALLOW(lseek),
    ALLOW(madvise),
    ALLOW(munmap),
    ALLOW(write),
    ALLOW(restart_syscall),
    ALLOW(exit_group),
    REQUIRE(SYS_mmap),
    LOAD(args[2]),
    BPF_STMT(BPF_ALU | BPF_AND | BPF_K, PROT_EXEC),
    REQUIRE(0),
    RETURN(SECCOMP_RET_ALLOW),
};

__attribute__((used)) static void run(int listener)
{
    struct sock_fprog program = { .len = sizeof(filter) / sizeof(filter[0]) };
    const unsigned long all_signals = ~0UL;

    program.filter = (struct sock_filter *)filter; /* An initializer could need a relocation. */
    SYSTEM_CALL(rt_sigprocmask, SIG_SETMASK, (long)&all_signals, 0, sizeof(all_signals));
    SYSTEM_CALL(prctl, PR_SET_NAME, (long)MAPPER_NAME);
    /* Firecracker gives no advice for the memory that it maps over a guest's free pages. */
    SYSTEM_CALL(prctl, PR_SET_THP_DISABLE, 1);
    if (SYSTEM_CALL(prctl, PR_SET_NO_NEW_PRIVS, 1) < 0 ||
        SYSTEM_CALL(seccomp, SECCOMP_SET_MODE_FILTER, 0, (long)&program) < 0)
        MAPPER_DIE("the thread that maps the guest's memory could not filter its system calls");
    mapper_serve(listener);
    MAPPER_DIE("the thread that maps the guest's memory has lost its socket");
}

/*
 * The daemon has one of the VMM's threads make the call here, a clone, and then takes that thread
 * back. Only the new thread goes on. It finds the listener in the register of a sixth argument.
 */
__asm__(".globl mapper_clone\n"
        "mapper_clone:\n"
        "    syscall\n"
        "    mov %r9d, %edi\n"
        "    call run\n");
