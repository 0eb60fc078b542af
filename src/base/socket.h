/* Unix stream sockets in folders of any depth. Every descriptor is non-blocking. */
#pragma once

#include "base/error.h"
#include "base/wait.h"

#include <sys/types.h>

enum { SOCKET_PATH_MAX_BYTES = 107, SOCKET_MAX_FDS = 48, PORT_MAX = 65535 };

/*
 * Checks the length of a socket path that a user chose. The error says how far over the limit it
 * is.
 */
int socket_check_path(const char *path, struct error *err);

/*
 * Both return a descriptor that the caller closes. `name` is a short name in `dir`, or any path
 * within the limit if `dir` is AT_FDCWD.
 */
int socket_listen(int dir, const char *name, struct error *err);
int socket_connect(int dir, const char *name, struct error *err);

/* Blocks until all of `data` is sent. Unless `fd` is -1, it is passed along with the first byte. */
int socket_send(int socket, const void *data, size_t size, int fd, struct wait wait,
                struct error *err);

/* Works as socket_send does, with up to SOCKET_MAX_FDS descriptors. */
int socket_send_many(int socket, const void *data, size_t size, const int *fds, int fd_count,
                     struct wait wait, struct error *err);

/*
 * Receives one message without blocking, and returns as recvmsg does. `*fd` gets the first
 * descriptor that came with the message, which the caller closes, or -1.
 */
ssize_t socket_receive(int socket, void *data, size_t size, int *fd);
