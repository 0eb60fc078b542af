/*
 * A connection to a port inside a guest. The data goes through the agent instead of the network, so
 * it reaches a server that listens on loopback, under any network policy. Every call blocks.
 */
#pragma once

#include "agent/command.h"
#include "base/socket.h"

/*
 * Connects to `port`, and puts in `first` what the server has already sent. Fails with
 * ERROR_NOT_RUNNING if nothing listens there.
 */
int port_open(struct agent_conn *agent, int port, int hangup_fd, struct command *out,
              GByteArray *first, struct error *err);

/* Appends the server's next bytes to `out`. Sets port->ended when the connection has ended. */
int port_read(struct command *port, int hangup_fd, GByteArray *out, struct error *err);

/* Sends `first` to the socket `fd`, then relays between `fd` and `port` until either ends. */
void port_relay(struct command *port, GByteArray *first, int fd);
