/*
 * Lets QEMU free the pages that its guest reports as free. QEMU punches a hole in the memory file,
 * which a sealed file refuses, and then drops its own copies of those pages. The two calls are
 * replaced so that it maps anonymous memory over the range instead, as Firecracker does.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REPLACES_LIBC __attribute__((visibility("default")))

/* The size of the hole that this thread has just been refused. */
static _Thread_local size_t refused_bytes;

REPLACES_LIBC int fallocate64(int fd, int mode, off64_t offset, off64_t len)
{
    long result = syscall(SYS_fallocate, fd, mode, offset, len);
    struct stat file;

    if (result == 0 || errno != EPERM || !(mode & FALLOC_FL_PUNCH_HOLE) || fstat(fd, &file) < 0 ||
        file.st_nlink > 0)
        return (int)result;
    refused_bytes = (size_t)len;
    return 0;
}

REPLACES_LIBC int madvise(void *addr, size_t len, int advice)
{
    if (advice != MADV_DONTNEED || len != refused_bytes)
        return (int)syscall(SYS_madvise, addr, len, advice);
    refused_bytes = 0;
    if (mmap(addr, len, PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        return -1;
    /* With the advice that its neighbours have, the mapping merges with them. */
    syscall(SYS_madvise, addr, len, MADV_NOHUGEPAGE);
    syscall(SYS_madvise, addr, len, MADV_DONTDUMP);
    return 0;
}
