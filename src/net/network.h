/*
 * One sandbox's side of the network: its policy, its record and its open connections. It lasts
 * across a pause. Any thread may call.
 */
#pragma once

#include "config/config_network.h"
#include "net/policy.h"
#include "net/record.h"

struct network;

/*
 * `document` is a policy's, with "brokers" and "public_traffic" too. `identity` is what the guest
 * is told of itself, and is taken. A child, whose guest remembers answers, gets `parent`'s names.
 */
struct network *network_new(struct config_network *settings, json_t *document, json_t *identity,
                            struct network *parent, struct error *err);
struct network *network_ref(struct network *network);
void network_unref(struct network *network);
DEFINE_CLEANUP(struct network *, network_unref)

/* Refuses a bad rule, or a broker that the settings lack. */
int network_check(const struct config_network *settings, json_t *document, struct error *err);

/* Cuts the connections that the new policy would not allow. */
int network_change(struct network *network, json_t *document, struct error *err);

/* New references. */
struct policy *network_policy(struct network *network);
json_t *network_document(struct network *network);
json_t *network_record(struct network *network);

/* Serves a socket from the network process on a thread of its own, if the limit allows. Takes `fd`.
 */
void network_serve(struct network *network, const struct wire_request *request, int fd);
void network_cut_all(struct network *network);
