/*
 * A flow is one TCP connection or one UDP socket of a guest, served on a thread of its own. Only
 * src/net uses this header.
 */
#pragma once

#include "base/wait.h"
#include "net/network_state.h"

#include <stdatomic.h>

enum { FLOW_BLOCK_BYTES = 128 * 1024, HTTP_PORT = 80, HTTPS_PORT = 443 };

struct flow {
    struct network *network;
    struct wire_request request;
    int guest;  /* The socket to the network process. Non-blocking. */
    int remote; /* The socket to the outside, or -1 before there is one. Non-blocking. */
    char name[POLICY_NAME_BYTES];
    const char *broker; /* The broker that the flow uses, or NULL. */
    /* Set when the flow must end. flow_cut also wakes every wait on the sockets. */
    atomic_bool cut;
};

/*
 * Makes a flow and lists it in `network`, which must outlive the flow. Takes ownership of `fd`.
 * If the sandbox has too many flows, records the failure and returns NULL.
 */
struct flow *flow_new(struct network *network, const struct wire_request *request, int fd);
void flow_free(struct flow *flow);

/* Records that the flow could not be served for lack of resources, and frees the flow. */
void flow_refuse(struct flow *flow);

/* Shuts down both sockets. The caller holds the network's lock. */
void flow_cut(struct flow *flow);

/* Whether the policy grants the broker that the flow uses. The caller holds the network's lock. */
bool flow_has_grant(const struct flow *flow);

/* Takes ownership of `fd` as the remote socket. Returns false if `fd` is -1 or the flow is cut. */
bool flow_set_remote(struct flow *flow, int fd);
void flow_set_name(struct flow *flow, const char *name);

/* Notes the flow's broker. Returns false if the sandbox has no grant or the flow is cut. */
bool flow_use_broker(struct flow *flow, const char *name);

/* Counts the flow in the sandbox's record. */
struct record_entry *flow_record(struct flow *flow, enum attempt_outcome outcome,
                                 const char *reason);

/* Waits for data on `fd` and appends it. Returns false at the end, on an error or on a timeout. */
bool flow_read(int fd, GByteArray *buffer, struct wait wait);
/* Blocks until all of `data` is sent. Returns false if the socket has closed. */
bool flow_write(int fd, const void *data, size_t size);
