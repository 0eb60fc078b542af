/*
 * The unpacker runs libarchive, the decompressors and the parsers of kernels for the daemon. It is
 * started in the jail, and gives up nearly all that the jail allows before it reads any input. Its
 * argument is its limit on memory, in bytes.
 */
#include "base/scope.h"
#include "image/unpacker/jobs.h"
#include "image/unpacker/wire.h"

#include <linux/futex.h>
#include <seccomp.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

/* An input's descriptor may be open for writing, so only pread may use it. */
static bool restrict_calls(void)
{
    static const int always[] = {
        SCMP_SYS(pread64), SCMP_SYS(close),      SCMP_SYS(poll),
        SCMP_SYS(brk),     SCMP_SYS(munmap),     SCMP_SYS(mremap),
        SCMP_SYS(exit),    SCMP_SYS(exit_group), SCMP_SYS(clock_gettime)
    };
    static const int on_socket[] = { SCMP_SYS(read), SCMP_SYS(recvmsg), SCMP_SYS(write) };
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    bool ok = rules && seccomp_rule_add(rules, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 2,
                                        SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0),
                                        SCMP_A3(SCMP_CMP_EQ, MAP_PRIVATE | MAP_ANONYMOUS, 0)) == 0;

    for (size_t i = 0; ok && i < COUNT_OF(always); i++)
        ok = seccomp_rule_add(rules, SCMP_ACT_ALLOW, always[i], 0) == 0;
    for (size_t i = 0; ok && i < COUNT_OF(on_socket); i++)
        ok = seccomp_rule_add(rules, SCMP_ACT_ALLOW, on_socket[i], 1,
                              SCMP_A0(SCMP_CMP_EQ, UNPACKER_FD_SOCKET, 0)) == 0;
    /* pthread_once makes this call, and aborts if it fails. */
    ok = ok && seccomp_rule_add(rules, SCMP_ACT_ALLOW, SCMP_SYS(futex), 1,
                                SCMP_A1(SCMP_CMP_EQ, FUTEX_WAKE_PRIVATE, 0)) == 0;
    ok = ok && seccomp_load(rules) == 0;
    seccomp_release(rules);
    return ok;
}

int main(int argc, char **argv)
{
    rlim_t memory = argc == 2 ? strtoull(argv[1], NULL, 10) : 0;

    prctl(PR_SET_NAME, "ramet-unpack");
    close(UNPACKER_FD_PROGRAM);
    /* A lower limit that is inherited cannot be raised, and serves as well. */
    if (!memory || (setrlimit(RLIMIT_AS, &(struct rlimit){ memory, memory }) < 0 && errno != EPERM))
        return EXIT_FAILURE;
    if (!restrict_calls())
        return EXIT_FAILURE;
    jobs_serve(UNPACKER_FD_SOCKET);
    return EXIT_SUCCESS;
}
