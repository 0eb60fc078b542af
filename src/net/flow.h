/*
 * A flow is one TCP connection or one UDP socket of a guest, served on a thread of its own. Only
 * src/net uses this header.
 */
#pragma once

#include "base/wait.h"
#include "net/destinations.h"
#include "net/network_state.h"

#include <stdatomic.h>
#include <sys/socket.h>

enum { FLOW_BLOCK_BYTES = 128 * 1024, HTTP_PORT = 80, HTTPS_PORT = 443 };

/* What the packets that open and close a TCP connection count against the rate. */
enum { FLOW_CONNECTION_BYTES = 512 };

#define FLOW_DENIAL "ramet's network policy denies this: "
#define FLOW_POLICY_CHANGED "the policy changed as it connected"

struct flow {
    struct network *network;
    struct wire_request request;
    int guest; /* The socket to the network process. Non-blocking. */

    /* Only the flow's own thread changes these six, and it holds the network's lock to do so. */
    int remote; /* The socket to the outside, or -1 before there is one. Non-blocking. */
    char name[POLICY_NAME_BYTES];
    const char *broker;                /* The broker that the flow uses, or NULL. */
    const char *rule_host;             /* The host whose rule the present request has got, */
    const json_t *rule_headers;        /* and that rule's headers, or NULL. */
    struct destinations *destinations; /* NULL until a policy has allowed a TCP connection. */

    /* Set when the flow must end. flow_cut also wakes every wait on the sockets. */
    atomic_bool cut;
    GCond was_cut; /* Goes with the network's lock. */
};

/*
 * Makes a flow and lists it in `network`, which must outlive the flow. Takes ownership of `fd`.
 * If the sandbox or the daemon has too many flows, records the failure and returns NULL.
 */
struct flow *flow_new(struct network *network, const struct wire_request *request, int fd);
void flow_free(struct flow *flow);

/* Records that the flow could not be served for lack of resources, and frees the flow. */
void flow_refuse(struct flow *flow, const char *why);

/* Shuts down both sockets. The caller holds the network's lock. */
void flow_cut(struct flow *flow);

/*
 * Cuts the flow if the network's policy does not allow it, and then also drops what the host has
 * not yet sent. UDP is checked for each datagram instead. The caller holds the network's lock.
 */
void flow_review(struct flow *flow);

/*
 * Notes where the flow leads, before it goes there. `checked` is the policy that allowed that. If
 * another is in force by now, the flow is reviewed. Returns false if the flow is cut.
 */
bool flow_set_destinations(struct flow *flow, const struct destinations *destinations,
                           const struct policy *checked);

/* Begins to connect the remote socket, unless the flow is cut. Returns 0 or an errno. */
int flow_connect(struct flow *flow, const struct sockaddr *address, socklen_t size);

/* Takes ownership of `fd` as the remote socket. Returns false if `fd` is -1 or the flow is cut. */
bool flow_set_remote(struct flow *flow, int fd);
void flow_set_name(struct flow *flow, const char *name);

/* Notes the flow's broker, or none with NULL. Returns false if the sandbox has no grant or the flow
 * is cut. */
bool flow_use_broker(struct flow *flow, const char *name);

/*
 * Notes the headers that a request gets from the rule for `host`, or none with NULL. Both are
 * borrowed until the next call. Returns false if the rule has changed or the flow is cut.
 */
bool flow_use_rule(struct flow *flow, const char *host, const json_t *headers);

/* Counts bytes in an entry of the sandbox's record, and in the sandbox's totals. */
void flow_count(struct flow *flow, struct record_entry *entry, size_t sent, size_t received);

/* Counts the flow in the sandbox's record. */
struct record_entry *flow_record(struct flow *flow, enum attempt_outcome outcome,
                                 const char *reason);

/*
 * Waits until `bytes` may pass within the sandbox's rate, or until the flow is cut. `pacer` is one
 * of the network's two.
 */
void flow_pace(struct flow *flow, struct pacer *pacer, size_t bytes);

/*
 * Waits for data on `fd`, which is one of the flow's sockets, appends it, and paces it. Returns
 * false at the end, on an error or on a timeout.
 */
bool flow_read(struct flow *flow, int fd, GByteArray *buffer, struct wait wait);
/* As flow_write, but paced and to the guest. */
bool flow_answer(struct flow *flow, const void *data, size_t size);
/* Blocks until all of `data` is sent. Returns false if the socket has closed. */
bool flow_write(int fd, const void *data, size_t size);
