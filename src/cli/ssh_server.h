/*
 * An SSH server on the standard streams, for an SSH client's ProxyCommand. It asks for no login,
 * since whoever can run it can already run `ramet exec`.
 */
#pragma once

#include "base/error.h"

/* The user name that stands for the image's default user. */
#define SSH_DEFAULT_USER "default"

/* Serves one connection to the sandbox with this id, and blocks until it ends. */
int ssh_server_run(const char *sandbox, struct error *err);
