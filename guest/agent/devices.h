/* The nodes in /dev, with the groups and modes that udev gives them on Debian. */
#pragma once

#include "base/error.h"

/*
 * At boot, after modules_prepare. Also creates the nodes whose first use loads their module.
 * Returns a socket to poll for new devices.
 */
int devices_prepare(struct error *err);

/* Sets the group and the mode of each device that the socket tells of. */
void devices_service(int socket);
