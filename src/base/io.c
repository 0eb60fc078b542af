#include "base/io.h"

#include "base/scope.h"

#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/random.h>

/* A negative offset means the descriptor's own position. */
int io_pwrite_all(int fd, const void *data, size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        const char *rest = (const char *)data + done;
        ssize_t count = offset < 0 ? write(fd, rest, size - done)
                                   : pwrite(fd, rest, size - done, offset + (off_t)done);
        if (count < 0 && errno != EINTR)
            return -1;
        if (count > 0)
            done += (size_t)count;
    }
    return 0;
}

int io_write_all(int fd, const void *data, size_t size)
{
    return io_pwrite_all(fd, data, size, -1);
}

ssize_t io_pread_all(int fd, void *data, size_t size, off_t offset)
{
    size_t done = 0;

    while (done < size) {
        char *rest = (char *)data + done;
        ssize_t count = offset < 0 ? read(fd, rest, size - done)
                                   : pread(fd, rest, size - done, offset + (off_t)done);
        if (count == 0)
            break;
        if (count < 0 && errno != EINTR)
            return -1;
        if (count > 0)
            done += (size_t)count;
    }
    return (ssize_t)done;
}

ssize_t io_read_all(int fd, void *data, size_t size)
{
    return io_pread_all(fd, data, size, -1);
}

ssize_t io_read_text(int dir, const char *path, char *text, size_t capacity)
{
    AUTO(closep) int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t size = fd < 0 ? -1 : io_read_all(fd, text, capacity - 1);

    text[size < 0 ? 0 : size] = '\0';
    return size;
}

int io_write_text(int dir, const char *path, const char *text)
{
    AUTO(closep) int fd = openat(dir, path, O_WRONLY | O_CLOEXEC);

    return fd < 0 ? -1 : io_write_all(fd, text, strlen(text));
}

struct fd_path io_fd_path(int fd, const char *name)
{
    struct fd_path path;

    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d%s%s", fd, name ? "/" : "",
             name ? name : "");
    return path;
}

void io_random(void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = getrandom((char *)data + done, size - done, 0);
        if (count < 0 && errno != EINTR)
            abort();
        if (count > 0)
            done += (size_t)count;
    }
}

void io_hex(const void *data, size_t size, char *text)
{
    static const char digits[] = "0123456789abcdef";
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i++) {
        text[2 * i] = digits[bytes[i] >> 4];
        text[2 * i + 1] = digits[bytes[i] & 15];
    }
    text[2 * size] = '\0';
}
