/*
 * libslirp has no hook for its sockets, so sockets.c defines the calls that it makes, in libc's
 * place. Were one to get past, the jail would refuse it.
 */
#pragma once

#include <poll.h>

enum { SOCKETS_MAX = 1024 };

/* Around the poll for one of libslirp's descriptors. */
void sockets_before_poll(struct pollfd *entry);
void sockets_after_poll(struct pollfd *entry);
