/* Whole reads and writes on blocking descriptors. Shared with the agent. They set errno. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

int io_write_all(int fd, const void *data, size_t size);
int io_pwrite_all(int fd, const void *data, size_t size, off_t offset);

/* Return fewer than `size` bytes only at the end of the file. */
ssize_t io_read_all(int fd, void *data, size_t size);
ssize_t io_pread_all(int fd, void *data, size_t size, off_t offset);

/* Reads the start of a small file, such as one in /proc, and ends it with a NUL. */
ssize_t io_read_text(int dir, const char *path, char *text, size_t capacity);

/* Writes to an existing control file, such as one in /sys. */
int io_write_text(int dir, const char *path, const char *text);

/* A short path that reaches `fd`, or `name` inside it, however deep the real path is. */
struct fd_path {
    char text[96];
};
struct fd_path io_fd_path(int fd, const char *name);

/* Fills `data` from the kernel's generator. Aborts if it cannot: nothing may go on without. */
void io_random(void *data, size_t size);

/* Writes 2 * size digits and a NUL. */
void io_hex(const void *data, size_t size, char *text);
