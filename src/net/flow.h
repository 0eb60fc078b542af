/* For this folder only: one connection of a guest's, or one of its UDP sockets, on its own thread.
 */
#pragma once

#include "base/wait.h"
#include "net/names.h"
#include "net/network.h"

#include <stdatomic.h>

enum { FLOW_BLOCK_BYTES = 128 * 1024, HTTP_PORT = 80, HTTPS_PORT = 443 };

struct network {
    struct config_network *settings;
    json_t *identity;
    struct record *record;
    struct names *names;

    GMutex lock; /* for these, and for each flow's `remote`, `name` and `broker` */
    struct policy *policy;
    GQueue flows;
};

struct flow {
    struct network *network;
    struct wire_request request;
    int guest;  /* non-blocking, like the next */
    int remote; /* -1 until it is connected */
    char name[POLICY_NAME_BYTES];
    const char *broker; /* whose grant it uses */
    atomic_bool cut;    /* both sockets are then shut down, which ends every wait on them */
};

void flow_serve_tcp(struct flow *flow);
void flow_serve_udp(struct flow *flow);

/* Takes `fd`. False if the flow has been cut. */
bool flow_set_remote(struct flow *flow, int fd);
void flow_set_name(struct flow *flow, const char *name);

/* False if the sandbox has no grant for it. */
bool flow_use_broker(struct flow *flow, const char *name);

struct record_entry *flow_record(struct flow *flow, enum attempt_outcome outcome,
                                 const char *reason);

/* Waits for more from `fd`. False at its end. */
bool flow_read(int fd, GByteArray *buffer, struct wait wait);
bool flow_write(int fd, const void *data, size_t size);
