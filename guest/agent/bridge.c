#include "guest/agent/bridge.h"

#include "base/io.h"
#include "base/scope.h"
#include "proto/protocol.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/un.h>

enum { BLOCK_BYTES = 64 * 1024, WORD_DIGITS = 8 };

static int connect_to(const void *address, socklen_t size)
{
    AUTO(closep)
    int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    return fd < 0 || connect(fd, address, size) < 0 ? -1 : take_fd(&fd);
}

/* Relays until the server has closed, or the host has stopped reading. */
static void relay(int server)
{
    static char inward[BLOCK_BYTES];
    static char outward[BLOCK_BYTES];
    ssize_t pending = 0;

    for (int input = STDIN_FILENO;;) {
        struct pollfd fds[] = { { pending ? -1 : input, POLLIN, 0 },
                                { server, POLLIN | (pending ? POLLOUT : 0), 0 },
                                { STDOUT_FILENO, 0, 0 } };

        if (poll(fds, COUNT_OF(fds), -1) < 0 || fds[2].revents)
            return;
        if (fds[0].revents && (pending = read(input, inward, sizeof(inward))) <= 0) {
            shutdown(server, SHUT_WR);
            input = -1;
            pending = 0;
        }

        ssize_t count =
            pending ? send(server, inward, (size_t)pending, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
        if (count < 0)
            count = errno == EAGAIN ? 0 : pending;
        memmove(inward, inward + count, (size_t)(pending -= count));
        if ((fds[1].revents & ~POLLOUT) &&
            ((count = read(server, outward, sizeof(outward))) <= 0 ||
             io_write_all(STDOUT_FILENO, outward, (size_t)count) < 0))
            return;
    }
}

static int connect_four(in_addr_t address, uint16_t port)
{
    const struct sockaddr_in four = { AF_INET, htons(port), { address }, { 0 } };

    return connect_to(&four, sizeof(four));
}

static int connect_six(struct in6_addr address, uint16_t port)
{
    const struct sockaddr_in6 six = { AF_INET6, htons(port), 0, address, 0 };

    return connect_to(&six, sizeof(six));
}

/* A line of the table is "N: ADDRESS:PORT PEER:PORT STATE ...", with the address's raw words. */
static int connect_listed(const char *table, uint16_t port)
{
    AUTO(fclosep) FILE *list = fopen(table, "re");
    char line[256];
    int server = -1;

    while (server < 0 && list && fgets(line, sizeof(line), list)) {
        const char *address = strstr(line, ": ") ? strstr(line, ": ") + 2 : "";
        size_t words = strcspn(address, ":") / WORD_DIGITS;
        struct in6_addr raw = { 0 };

        if (!strstr(address, ":0000 0A ") || words > COUNT_OF(raw.s6_addr32) ||
            strtoul(address + words * WORD_DIGITS + 1, NULL, 16) != port)
            continue;
        for (size_t i = 0; i < words; i++) {
            char word[WORD_DIGITS + 1] = "";

            memcpy(word, address + i * WORD_DIGITS, WORD_DIGITS);
            raw.s6_addr32[i] = (uint32_t)strtoul(word, NULL, 16);
        }
        server = words == 1 ? connect_four(raw.s6_addr32[0], port) : connect_six(raw, port);
    }
    return server;
}

/* The guest's own address also reaches a port that a container publishes by NAT alone. */
static int connect_local(uint16_t port)
{
    int server = connect_four(htonl(INADDR_LOOPBACK), port);

    if (server < 0)
        server = connect_six(in6addr_loopback, port);
    if (server < 0)
        server = connect_listed("/proc/net/tcp", port);
    if (server < 0)
        server = connect_listed("/proc/net/tcp6", port);
    return server < 0 ? connect_four(htonl(NET_GUEST), port) : server;
}

static int connect_engine(void)
{
    static const struct sockaddr_un docker = { AF_UNIX, "/run/docker.sock" };
    static const struct sockaddr_un podman = { AF_UNIX, "/run/podman/podman.sock" };
    int server = connect_to(&docker, sizeof(docker));

    return server < 0 ? connect_to(&podman, sizeof(podman)) : server;
}

/* Takes ownership of `connected`, which may be -1. */
static int serve(int connected, const char *greeting, const char *port, struct error *err)
{
    AUTO(closep) int server = connected;

    if (server < 0)
        return error_set(err, ERROR_NOT_FOUND, "nothing listens on %s", port);
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if (io_write_all(STDOUT_FILENO, greeting, strlen(greeting)) == 0)
        relay(server);
    return 0;
}

int bridge_port(char **argv, struct error *err)
{
    unsigned long port = strtoul(argv[0], NULL, 10);

    return serve(port == PORT_ENGINE ? connect_engine() : connect_local((uint16_t)port), "+",
                 argv[0], err);
}

int bridge_connect(char **argv, struct error *err)
{
    uint16_t port = (uint16_t)strtoul(argv[1], NULL, 10);
    struct in_addr four;
    struct in6_addr six;

    if (strcmp(argv[0], "localhost") == 0)
        return serve(connect_local(port), "", argv[1], err);
    if (inet_pton(AF_INET, argv[0], &four) == 1)
        return serve(connect_four(four.s_addr, port), "", argv[1], err);
    if (inet_pton(AF_INET6, argv[0], &six) == 1)
        return serve(connect_six(six, port), "", argv[1], err);
    return error_set(err, ERROR_INVALID, "forward to localhost or to an address, and not to '%s'",
                     argv[0]);
}
