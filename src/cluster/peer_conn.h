/*
 * A connection to another node's peer API: HTTP/1.1 in TLS. This side accepts only the key pair
 * that is derived from the cluster key, and each request carries a secret that is also derived from
 * that key. One thread at a time may use a connection.
 */
#pragma once

#include "cluster/context.h"
#include "cluster/node.h"

#define PEER_HOPS_HEADER PEER_HEADERS "hops"     /* how often the request has been passed on */
#define PEER_PLACED_HEADER PEER_HEADERS "placed" /* the receiver is not to choose another node */

struct peer_conn;

/* Connects to a node. This and every later failure of the connection is ERROR_UNAVAILABLE. */
struct peer_conn *peer_conn_open(const struct cluster *cluster, const struct node *node,
                                 struct error *err);
void peer_conn_close(struct peer_conn *peer);
DEFINE_CLEANUP(struct peer_conn *, peer_conn_close)

/*
 * The value for PEER_KEY_HEADER. It is that of the key which the other node has shown, so whoever
 * has only the previous key never learns the secret of the current one.
 */
const char *peer_conn_secret(const struct peer_conn *peer);

/* Whether the connection is open, with nothing to read. */
bool peer_conn_is_idle(struct peer_conn *peer);

/* These wait for as long as the other host answers, or until `hangup_fd` hangs up. */
int peer_conn_send(struct peer_conn *peer, const void *data, size_t size, int hangup_fd,
                   struct error *err);
int peer_conn_receive(struct peer_conn *peer, GByteArray *out, int hangup_fd, struct error *err);

/* As byte_stream_join, with the socket `fd` as the client. */
void peer_conn_relay(struct peer_conn *peer, GByteArray *first, int fd);

/*
 * Sends a POST of `body`, or a GET if `body` is NULL, and returns the reply, an object. An error
 * that the other node reports is put in `err` with its kind.
 */
json_t *peer_conn_call(struct peer_conn *peer, const char *path, const json_t *body, int hangup_fd,
                       struct error *err);

/* Upgrades the connection to a byte stream. Bytes that came with the reply are left in `first`. */
int peer_conn_upgrade(struct peer_conn *peer, const char *path, GByteArray *first,
                      struct error *err);

/* See cluster_session_new. */
struct cluster_session {
    struct cluster *cluster;
    GQueue idle;
    bool has_ephemeral; /* then no idle connection is closed, as that would end sandboxes */
};

/* Takes the session's idle connection to `node`, or opens a new connection. */
struct peer_conn *peer_conn_take(struct cluster_session *session, const struct node *node,
                                 struct error *err);
void peer_conn_put_back(struct cluster_session *session, struct peer_conn *peer);
