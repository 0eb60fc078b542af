/* One TCP connection of a guest: the policy's decision, the outgoing connection and the relay. */
#pragma once

#include "net/flow.h"

/* Blocks until the connection has ended or has been cut. */
void tcp_serve(struct flow *flow);
