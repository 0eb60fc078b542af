#include "base/deferred.h"

#include "base/lock.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* The status with which `run` and `exec` tell ramet's own failure from a guest command's. */
enum { EXIT_NO_LIBRARY = 125 };

struct deferred_function {
    const char *name;    /* NULL ends the list. */
    const char *version; /* Empty if the library has no versions. */
    const char *library;
};

/* deferred.S defines both, with the same indexes. They are NULL in a program without stubs. */
extern const struct deferred_function deferred_functions[] __attribute__((weak));
extern void *_Atomic deferred_addresses[] __attribute__((weak));

/* The addresses are read-only at all other times, as the dynamic linker's own are. */
static int set_address(size_t index, void *address, struct error *err)
{
    static GMutex lock;
    LOCKED(&lock);
    size_t size = (index + 1) * sizeof(deferred_addresses[0]);

    if (mprotect((void *)deferred_addresses, size, PROT_READ | PROT_WRITE) < 0)
        return error_sys(err, errno, "unprotect the addresses of library functions");
    deferred_addresses[index] = address;
    if (mprotect((void *)deferred_addresses, size, PROT_READ) < 0)
        return error_sys(err, errno, "protect the addresses of library functions");
    return 0;
}

static int load(size_t index, struct error *err)
{
    const struct deferred_function *function = &deferred_functions[index];
    void *library = dlopen(function->library, RTLD_LAZY);
    void *address = NULL;

    if (library)
        address = *function->version ? dlvsym(library, function->name, function->version)
                                     : dlsym(library, function->name);
    if (!address)
        return error_set(err, ERROR_UNSUPPORTED,
                         "cannot load %s (%s); install the package that has this library",
                         function->library, dlerror());
    return set_address(index, address, err);
}

int deferred_load_all(struct error *err)
{
    for (size_t i = 0; deferred_functions && deferred_functions[i].name; i++)
        if (load(i, err) < 0)
            return -1;
    return 0;
}

void *deferred_resolve(size_t index)
{
    int errnum = errno;
    struct error err;

    if (load(index, &err) < 0) {
        fprintf(stderr, "ramet: %s\n", err.message);
        _exit(EXIT_NO_LIBRARY);
    }
    errno = errnum;
    return deferred_addresses[index];
}
