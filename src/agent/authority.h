/* Has a guest trust the authority under which the daemon ends its TLS. Both calls block. */
#pragma once

#include "agent/agent_conn.h"
#include "net/network.h"

/*
 * Gives the guest the authority's certificate, in place of any other home's. From then on the
 * network ends TLS for the hosts that get a secret. An agent that is too old gets nothing, which is
 * an error only if the sandbox has header rules. The caller keeps captures away meanwhile.
 */
int authority_give(struct agent_conn *agent, struct network *network, struct wait wait,
                   struct error *err);

/* Removes the certificate from the guest's disk, before that becomes an image for other hosts. */
int authority_remove(struct agent_conn *agent, struct error *err);
