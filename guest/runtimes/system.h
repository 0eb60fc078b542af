/* The few system calls that the hooks make. They link no libc, so any image can load them. */
#pragma once

#include <asm/unistd.h>
#include <linux/errno.h>
#include <linux/mman.h>
#include <stdbool.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

static inline long system_call(long number, long a, long b, long c, long d, long e)
{
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = 0;

    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static inline bool system_random(void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        long count =
            system_call(__NR_getrandom, (long)data + (long)done, (long)(size - done), 0, 0, 0);

        if (count < 0 && count != -EINTR)
            return false;
        if (count > 0)
            done += (size_t)count;
    }
    return true;
}

/* The start of a file: a writable copy of it, or a view that follows it. NULL on failure. */
static inline void *system_map(const char *path, size_t size, bool copy)
{
    enum { READ_CLOEXEC = 02000000 };
    long fd = system_call(__NR_open, (long)path, READ_CLOEXEC, 0, 0, 0);

    if (fd < 0)
        return NULL;

    long address = system_call(__NR_mmap, 0, (long)size, PROT_READ | (copy ? PROT_WRITE : 0),
                               copy ? MAP_PRIVATE : MAP_SHARED, fd);
    system_call(__NR_close, fd, 0, 0, 0, 0);
    return address < 0 ? NULL : (void *)address;
}

static inline void system_unmap(void *address, size_t size)
{
    system_call(__NR_munmap, (long)address, (long)size, 0, 0, 0);
}
