/* Which user is at the other end of a TCP connection on loopback. */
#pragma once

#include "base/error.h"

/* Fails unless the other end of the IPv4 socket belongs to this process's user or to root. */
int peer_user_check(int socket, struct error *err);
