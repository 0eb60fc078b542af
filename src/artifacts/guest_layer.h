/* Takes from a guest what it has changed, as a layer or as an answer for a diff. */
#pragma once

#include "agent/agent_conn.h"
#include "image/oci/budget.h"
#include "image/oci/checksum.h"

struct guest_layer_request {
    const char *const *argv; /* the helper; see guest/agent/oci_layer.h and proto/diff.h */
    GBytes *input;           /* its standard input; may be NULL */
    /* May be NULL. Is asked every few seconds, and ends the transfer by failing. */
    int (*check)(void *data, struct error *err);
    void *data;
};

/* Spools what a helper writes, which may be hostile. Blocks. */
int guest_layer_receive(struct agent_conn *agent, const struct guest_layer_request *request,
                        struct budget *budget, struct blob *layer, struct error *err);
