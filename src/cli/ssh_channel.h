/* One channel of an SSH connection. Its command runs in the sandbox through a `ramet exec`. */
#pragma once

#include <glib.h>
#include <libssh/libssh.h>
#include <stdbool.h>

struct channel;

/*
 * Accepts a request to open a session or a forwarded connection, and returns NULL for any other.
 * Borrows `sandbox`, and `user`, which is NULL for the image's default.
 */
struct channel *sshd_channel_accept(ssh_message request, const char *sandbox, const char *user);

/*
 * Moves the bytes that can be moved now, and appends to `fds` a struct pollfd for each thing to
 * wait for. Returns false once the channel has ended. Call at least once a second.
 */
bool sshd_channel_service(struct channel *channel, GArray *fds);

/* A command that is still running loses its pipes or its terminal, as under sshd. */
void sshd_channel_free(struct channel *channel);
