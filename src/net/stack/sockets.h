/*
 * libslirp has no hook for its sockets, so sockets.c replaces the libc calls that libslirp makes.
 * If libslirp reached the kernel by another call, the jail would refuse it a network socket.
 */
#pragma once

#include <poll.h>

enum { SOCKETS_MAX = 1024 };

/* Call these before and after the poll, for each of libslirp's descriptors. */
void sockets_before_poll(struct pollfd *entry);
void sockets_after_poll(struct pollfd *entry);
