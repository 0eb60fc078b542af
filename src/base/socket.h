/* Unix stream sockets in folders of any depth. Every descriptor is non-blocking. */
#pragma once

#include "base/error.h"
#include "base/wait.h"

#include <sys/types.h>

enum { SOCKET_PATH_MAX_BYTES = 107, SOCKET_MAX_FDS = 16, PORT_MAX = 65535 };

/* For a path that a user chose: says how far over the limit it is. */
int socket_check_path(const char *path, struct error *err);

/* Return a descriptor. `name` is a short name in `dir`, or a checked path with AT_FDCWD. */
int socket_listen(int dir, const char *name, struct error *err);
int socket_connect(int dir, const char *name, struct error *err);

/* Sends all of `data`. Unless `fd` is -1, it travels with the first byte. */
int socket_send(int socket, const void *data, size_t size, int fd, struct wait wait,
                struct error *err);

/* The same with up to SOCKET_MAX_FDS descriptors. */
int socket_send_many(int socket, const void *data, size_t size, const int *fds, int fd_count,
                     struct wait wait, struct error *err);

/* One message, without waiting, and the first descriptor that came with it or -1. Sets errno. */
ssize_t socket_receive(int socket, void *data, size_t size, int *fd);
