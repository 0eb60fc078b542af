/* Whole reads and writes on blocking descriptors. A failure returns -1 and sets errno. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

int io_write_all(int fd, const void *data, size_t size);
int io_pwrite_all(int fd, const void *data, size_t size, off_t offset);

/* Both return fewer than `size` bytes only at the end of the file. */
ssize_t io_read_all(int fd, void *data, size_t size);
ssize_t io_pread_all(int fd, void *data, size_t size, off_t offset);

/* Reads the start of a small file, as in /proc, into a string. A failure leaves `text` empty. */
ssize_t io_read_text(int dir, const char *path, char *text, size_t capacity);

/* Writes to an existing control file, such as one in /sys. */
int io_write_text(int dir, const char *path, const char *text);

/* A short path through /proc/self/fd to `fd`, or to `name` in it, however deep the real path is. */
struct fd_path {
    char text[96];
};
struct fd_path io_fd_path(int fd, const char *name);

/* Fills `data` from the kernel's generator. Aborts on failure, since going on would be unsafe. */
void io_random(void *data, size_t size);

/* Writes `data` to `text` as 2 * size hexadecimal digits and a NUL. */
void io_hex(const void *data, size_t size, char *text);
