/*
 * A daemon as one node of a cluster. The rest of the daemon knows the cluster only through this
 * header, apart from the dispatch of requests in api/cluster. Lower-level code reaches the cluster
 * through the tables that cluster_join installs: store_remote, catalog_backend, quota_ledger and
 * ownership_ops. docs/cluster.md has the design. Any thread may call, except for the first five
 * functions.
 */
#pragma once

#include "sandbox/fork.h"

/* Headers of the peer API, on which nodes call each other. Format 1 fixes these names. */
#define PEER_HEADERS "ramet-link-"
#define PEER_KEY_HEADER PEER_HEADERS "key"
#define PEER_ROUTES "/ramet/v1/link/"

struct cluster;

/* Checks that this node belongs to the cluster of config.ini, and joins nothing yet. */
struct cluster *cluster_open(struct supervisor *supervisor, struct error *err);

/* Joins the cluster. Call it before supervisor_start. `peer_port` is the port of the peer API. */
int cluster_join(struct cluster *cluster, const char *peer_port, struct error *err);

/* After supervisor_start: tells the other nodes that this one serves, and starts the threads. */
void cluster_start(struct cluster *cluster);

/* Ends the cluster's threads, and waits for them. */
void cluster_stop(struct cluster *cluster);

/*
 * Frees the cluster, after cluster_stop and supervisor_stop. If no sandbox is running, the lease is
 * revoked, so that the other nodes need not wait for it to expire.
 */
void cluster_close(struct cluster *cluster);

/* What all nodes have in common. The cluster owns the texts, which last until cluster_close. */
struct cluster_secrets {
    const char *api_key_digits; /* which a change of the cluster key leaves alone */
    const char *peer_key;       /* for PEER_KEY_HEADER */
    char *certificate;          /* of the peer API, in PEM */
    char *private_key;
};

struct cluster_secrets cluster_secrets(const struct cluster *cluster);

/* Checks the value of PEER_KEY_HEADER, which may be NULL. */
bool cluster_accepts_peer(const struct cluster *cluster, const char *peer_key);

/* Before a handshake on the peer API: gives a gnutls_session_t the current key's certificate. */
void cluster_certify_peer(const struct cluster *cluster, void *tls_session);

const char *cluster_node_name(const struct cluster *cluster);

/* Fails unless this node has its lease, and has checked its sandboxes since it got that lease. */
int cluster_check(struct cluster *cluster, struct error *err);

/* Fails with ERROR_LIMIT while this node is drained. */
int cluster_refuse_drained(const struct cluster *cluster, struct error *err);

/* Appends to `infos`, an array of struct sandbox_info, the cluster's sandboxes that it lacks. */
int cluster_list_sandboxes(struct cluster *cluster, GPtrArray *infos, struct error *err);

/*
 * Returns the id of a sandbox, on any node, whose token `fits`, or NULL. Free it with g_free. Reads
 * from etcd only the tokens that this node has not seen yet.
 */
char *cluster_find_by_token(struct cluster *cluster, bool (*fits)(const char *token, void *data),
                            void *data);

/* Collects in the bucket, and adds the space that is, or would be, freed to `*bytes`. */
int cluster_collect(struct cluster *cluster, bool dry_run, uint64_t *bytes, struct error *err);

/* The bytes of objects that this node has sent to the bucket, or received, and its requests. */
uint64_t cluster_s3_bytes(struct cluster *cluster, bool sent);
uint64_t cluster_s3_requests(struct cluster *cluster);

/* Reads a row of CATALOG_REPLIES. The rows are in etcd, so that any node can answer a retry. */
json_t *cluster_get_reply(struct cluster *cluster, const char *key, struct error *err);

/*
 * Stores `row` until it expires. `earlier` is the attempt named by the unanswered row that is to be
 * replaced, or NULL if no row is expected. ERROR_UNAVAILABLE if another node has written first.
 */
int cluster_replace_reply(struct cluster *cluster, const char *earlier, const json_t *row,
                          struct error *err);

/*
 * Has the owner of sandbox `id` remove what the attempts up to `last` have made. A sandbox that no
 * node owns is taken by this node, and left for the caller to remove.
 */
int cluster_undo_attempts(struct cluster *cluster, const char *id, const char *last,
                          struct error *err);

/* As audit_run, with the children on all nodes that have room. */
json_t *cluster_audit(struct cluster *cluster, const struct spec_request *request, int count,
                      const struct progress *progress, struct error *err);

/*
 * A session is the peer connections that serve one client's connection and end with it, which lets
 * a client's ephemeral sandbox be on any node. One thread at a time may use a session.
 */
struct cluster_session *cluster_session_new(struct cluster *cluster);
void cluster_session_free(struct cluster_session *session);
bool cluster_session_has_ephemeral(const struct cluster_session *session);

/*
 * Returns false unless another node owns the sandbox. Otherwise sends that node a GET of `path`,
 * and sets `*reply` to its answer, or to NULL after a failure.
 */
bool cluster_ask_owner(struct cluster_session *session, const char *reference, const char *path,
                       int hangup_fd, json_t **reply);

/*
 * As cluster_ask_owner, but takes a sandbox that has no owner, and POSTs `body` unless that is
 * NULL. Returns 1 with the reply, or 0 if the sandbox is on this node or does not exist.
 */
int cluster_reach_owner(struct cluster_session *session, const char *reference, const char *path,
                        const json_t *body, int hangup_fd, json_t **reply, struct error *err);

/*
 * Sends all other nodes a POST of `body` at once. Returns an object with each node's reply under
 * its name, or null for a node that has failed.
 */
json_t *cluster_broadcast(struct cluster *cluster, const char *path, const json_t *body,
                          int hangup_fd, struct error *err);

/* The children of one fork that run on other nodes. */
struct remote_fork;

/*
 * Returns how many of the children go to other nodes: those for which this node has no room, or all
 * of them if `node` names another node. Sets `*out` if the result is positive.
 */
int cluster_plan_fork(struct cluster_session *session, struct sandbox *parent,
                      const struct fork_request *request, const char *node,
                      struct remote_fork **out, struct error *err);

/*
 * Starts the planned children on other nodes, with the indexes that follow those of `local`.
 * Returns the API's item for each child: its node's answer, or what `failed_item` makes of the
 * failure.
 */
json_t *cluster_run_fork(struct remote_fork *fork, const struct fork_request *local,
                         const struct fork_result *result,
                         json_t *(*failed_item)(const struct error *why));

void remote_fork_free(struct remote_fork *fork);
DEFINE_CLEANUP(struct remote_fork *, remote_fork_free)
