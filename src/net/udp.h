/* One UDP socket of a guest. A datagram shows no name, so only its address can allow it. */
#pragma once

#include "net/flow.h"

/* Blocks until the socket has closed, has been cut, or has been idle for too long. */
void udp_serve(struct flow *flow);
