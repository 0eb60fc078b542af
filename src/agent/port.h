/*
 * A connection to a port inside a guest. It goes by the agent and not by the network, so it reaches
 * a server that listens on loopback, under any policy.
 */
#pragma once

#include "agent/command.h"
#include "base/socket.h"

/* ERROR_NOT_RUNNING if nothing listens there. `first` gets what the server has already said. */
int port_open(struct agent_conn *agent, int port, int hangup_fd, struct command *out,
              GByteArray *first, struct error *err);

/* Appends what the server says next. port->ended is set at its end. */
int port_read(struct command *port, int hangup_fd, GByteArray *out, struct error *err);

/* Sends `first` to the socket `fd`, then joins the two until either has ended. */
void port_relay(struct command *port, GByteArray *first, int fd);
