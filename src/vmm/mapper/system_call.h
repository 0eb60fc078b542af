/*
 * System calls without libc. In a static VMM the mapper has no libc of its own, and must not touch
 * the VMM's, not even its errno.
 */
#pragma once

#include <sys/syscall.h>

/* Returns the result, or a negative errno. */
#define SYSTEM_CALL(name, ...) system_call(SYS_##name, (const long[6]){ __VA_ARGS__ })

static inline long system_call(long number, const long *arguments)
{
    register long r10 __asm__("r10") = arguments[3];
    register long r8 __asm__("r8") = arguments[4];
    register long r9 __asm__("r9") = arguments[5];

    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10), "r"(r8),
                       "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
