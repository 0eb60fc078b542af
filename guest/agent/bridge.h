/* Helpers that relay between their standard streams and a server that the guest can reach. */
#pragma once

#include "base/error.h"

/*
 * argv[0] is a port, on whichever of the guest's addresses it is open, or PORT_ENGINE. The output
 * starts with one byte that says that the connection is made.
 */
int bridge_port(char **argv, struct error *err);

/* For SSH's forwarding. argv[0] is "localhost" or a numeric address, and argv[1] is a port. */
int bridge_connect(char **argv, struct error *err);
