/* Takes from a guest what it has changed, as a layer. */
#pragma once

#include "agent/agent_conn.h"
#include "image/oci/budget.h"
#include "image/oci/checksum.h"

/*
 * Spools a tar archive of the changes to the mount with this key, or to the root if `key` is NULL.
 * The archive may be hostile. Blocks.
 */
int guest_layer_receive(struct agent_conn *agent, const char *key, struct budget *budget,
                        struct blob *layer, struct error *err);
