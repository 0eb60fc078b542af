/*
 * One sandbox's network state: its policy, its record of attempts and its open connections. The
 * state lasts across a pause. Any thread may call.
 */
#pragma once

#include "config/config_network.h"
#include "net/policy.h"
#include "net/record.h"
#include "vmm/meter.h"

struct network;

/*
 * `document` is what policy_new takes, and may also have "brokers", "public_traffic" and "rules",
 * from header_rules_parse. Those rules contain secrets, so only a sandbox's record may keep the
 * document, and all else gets it through network_describe.
 *
 * Takes ownership of `identity`, which the guest reads from ramet.internal. A forked guest
 * remembers its parent's DNS answers, so a child starts with the name cache of `parent`, which may
 * be NULL.
 */
struct network *network_new(struct config_network *settings, json_t *document, json_t *identity,
                            struct network *parent, struct error *err);
struct network *network_ref(struct network *network);
void network_unref(struct network *network);
DEFINE_CLEANUP(struct network *, network_unref)

/* Refuses a document with a bad rule, or with a broker that the settings do not define. */
int network_check(const struct config_network *settings, json_t *document, struct error *err);

/*
 * Checks `changes`, which replace members of the network's document, and returns the policy that
 * results. The ceiling stays as it is. Has no effect. policy_document gives the whole document, as
 * it should be stored.
 */
struct policy *network_prepare(struct network *network, json_t *changes, struct error *err);

/* Puts a prepared policy in force, and cuts what it does not allow. Takes its own reference. */
void network_apply(struct network *network, struct policy *policy);

/* Limits each direction of all flows together. 0 is no limit. Call it before the first flow. */
void network_limit(struct network *network, int64_t bytes_per_second);

/* Says whose share of max_connections the flows count against. Call it before the first flow. */
void network_set_tenant(struct network *network, const char *tenant);

/* Replaces the meter that counts the traffic and the network process. Call it before a gateway. */
void network_set_meter(struct network *network, struct meter *meter);
struct meter *network_meter(const struct network *network); /* borrowed */

/* Changes the epoch in the identity. */
void network_set_epoch(struct network *network, int64_t epoch);

/* Whether the sandbox has brokers or header rules, for which its guest needs the authority. */
bool network_adds_secrets(struct network *network);

/* Whether it has those, and its guest trusts the authority. */
bool network_ends_tls(struct network *network);

/* The authority's certificate in PEM, which lasts as long as the network. */
const char *network_authority(const struct network *network);

/* Says whether the guest trusts the authority. Until it does, none of its TLS is ended. */
void network_set_trusted(struct network *network, bool is_trusted);

/* Returns a copy of a document without its secrets, and with `daemon_ceiling` unless it is NULL. */
json_t *network_describe(json_t *document, json_t *daemon_ceiling);

/* Each returns a new reference. */
json_t *network_identity(struct network *network); /* a copy */
struct policy *network_policy(struct network *network);
json_t *network_document(struct network *network);       /* a copy without the secrets */
json_t *network_daemon_ceiling(struct network *network); /* may be NULL */
json_t *network_record(struct network *network);

/* The record itself, which lasts as long as the network. */
struct record *network_egress(struct network *network);

/* Cuts every open connection, without waiting for their threads to end. */
void network_cut_all(struct network *network);
