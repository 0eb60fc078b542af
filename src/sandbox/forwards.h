/* Ports on the host's loopback that lead to the ports of one sandbox. Any thread may call. */
#pragma once

#include "base/json.h"

/* How a connection reaches the sandbox. */
struct forward_ops {
    /* For each new connection: returns a target that may outlive `owner`, or NULL to refuse. */
    void *(*open)(void *owner);
    /* On the connection's own thread: joins `fd` to the sandbox's port until either has ended. */
    void (*relay)(void *target, int port, int fd);
    void (*close)(void *target);
};

struct forwards;

/* `owner` is borrowed until forwards_end. */
struct forwards *forwards_new(const struct forward_ops *ops, void *owner);
struct forwards *forwards_ref(struct forwards *forwards);
void forwards_unref(struct forwards *forwards);
DEFINE_CLEANUP(struct forwards *, forwards_unref)

/* Closes all ports, and refuses new ones. Open connections go on. May be repeated. */
void forwards_end(struct forwards *forwards);

/*
 * Forwards `host_port` to the sandbox's `port`, and returns {port, address}. With a `host_port` of
 * 0, an existing forward to `port` is reused, or else the kernel chooses a free port.
 */
json_t *forwards_open(struct forwards *forwards, int port, int host_port, struct error *err);

/*
 * Forwards a Unix socket to the sandbox's PORT_ENGINE, or finds the one that does, and returns
 * {address}. The socket is in `folder`, an absolute path that only this user can enter.
 */
json_t *forwards_open_engine(struct forwards *forwards, const char *folder, struct error *err);

/* Closes the host ports that lead to `port`. Open connections go on. False if there was none. */
bool forwards_close(struct forwards *forwards, int port);

bool forwards_lead_to(struct forwards *forwards, int64_t port);

/* Returns [{port, address}] for the TCP ports. */
json_t *forwards_describe(struct forwards *forwards);
