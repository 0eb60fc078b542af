/* Resources that a scope owns. Initialise at the declaration and hand over with TAKE. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define AUTO(function) __attribute__((cleanup(function)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define TAKE(pointer)                          \
    __extension__({                            \
        __typeof__(pointer) taken = (pointer); \
        (pointer) = NULL;                      \
        taken;                                 \
    })

/* Defines `name`p, the cleanup for a pointer that `name` frees. */
#define DEFINE_CLEANUP(type, name)                    \
    static inline void name##p(__typeof__(type) *ptr) \
    {                                                 \
        int saved = errno;                            \
        if (*ptr)                                     \
            name(*ptr);                               \
        errno = saved;                                \
    }

DEFINE_CLEANUP(DIR *, closedir)
DEFINE_CLEANUP(FILE *, fclose)

static inline void freep(void *pointer)
{
    free(*(void **)pointer);
}

/* Closes `*fd` if it is open, and sets it to -1. It may also be called directly. */
static inline void closep(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static inline int take_fd(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}
