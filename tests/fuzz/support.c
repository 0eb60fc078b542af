#include "fuzz.h"

#include "base/file.h"
#include "base/io.h"

#include <fcntl.h>
#include <sys/socket.h>

char *fuzz_text(const uint8_t *data, size_t size)
{
    g_autofree char *padded = g_strndup(size ? (const char *)data : "", size);

    return g_strdup(padded); /* of its exact size, so that the sanitizer sees any overrun */
}

int fuzz_file(const uint8_t *data, size_t size)
{
    struct error err;
    int fd = file_anonymous("input", data, size, &err);

    REQUIRE(fd >= 0 && lseek(fd, 0, SEEK_SET) == 0);
    return fd;
}

int fuzz_stream(const uint8_t *data, size_t size, int *peer)
{
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    REQUIRE(io_write_all(ends[1], data, size) == 0 && shutdown(ends[1], SHUT_WR) == 0);
    *peer = ends[1];
    return ends[0];
}

void fuzz_write(const char *name, const void *data, size_t size)
{
    struct error err;

    unlink(name);
    REQUIRE(file_write(AT_FDCWD, name, data, size, false, &err) == 0);
}

bool fuzz_is_printable(const char *text)
{
    if (!g_utf8_validate(text, -1, NULL))
        return false;
    for (; *text; text = g_utf8_next_char(text))
        if (g_unichar_iscntrl(g_utf8_get_char(text)) && *text != '\n' && *text != '\t')
            return false;
    return true;
}

bool fuzz_is_json(const json_t *value)
{
    g_autofree char *text = json_encode(value, JSON_ENCODE_ANY | JSON_COMPACT);
    AUTO_JSON *again = text ? json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL) : NULL;

    return again;
}
