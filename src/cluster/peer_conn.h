/*
 * A connection to another node's link: HTTP/1.1 in TLS. This side accepts only the key pair that
 * comes from the cluster key, and each request shows a secret that does. One thread at a time.
 */
#pragma once

#include "cluster/context.h"
#include "cluster/node.h"

#define PEER_HOPS_HEADER PEER_HEADERS "hops"     /* how often the request has been passed on */
#define PEER_PLACED_HEADER PEER_HEADERS "placed" /* the receiver is not to choose another node */

struct peer_conn;

/* ERROR_UNAVAILABLE, as are all failures of the connection. */
struct peer_conn *peer_conn_open(const struct cluster *cluster, const struct node *node,
                                 struct error *err);
void peer_conn_close(struct peer_conn *peer_conn);
DEFINE_CLEANUP(struct peer_conn *, peer_conn_close)

/* Whether it is open, with nothing to read. */
bool peer_conn_is_idle(struct peer_conn *peer_conn);

/* These wait for as long as the other host answers, or until `hangup_fd` hangs up. */
int peer_conn_send(struct peer_conn *peer_conn, const void *data, size_t size, int hangup_fd,
                   struct error *err);
int peer_conn_receive(struct peer_conn *peer_conn, GByteArray *out, int hangup_fd,
                      struct error *err);

/* As byte_stream_join, with the socket `fd` as the client. */
void peer_conn_relay(struct peer_conn *peer_conn, GByteArray *first, int fd);

/* A POST of `body`, or with NULL a GET. Returns the reply, an object. An error of the other node's
 * becomes this one's. */
json_t *peer_conn_call(struct peer_conn *peer_conn, const char *path, const json_t *body,
                       int hangup_fd, struct error *err);

/* Has the other node turn it into a byte stream, whose start is left in `first`. */
int peer_conn_upgrade(struct peer_conn *peer_conn, const char *path, GByteArray *first,
                      struct error *err);

/* See cluster_session_new. */
struct cluster_session {
    struct cluster *cluster;
    GQueue idle;
    bool has_ephemeral; /* so no connection is closed early */
};

/* A connection to that node which was put back, or a new one. */
struct peer_conn *peer_conn_take(struct cluster_session *session, const struct node *node,
                                 struct error *err);
void peer_conn_put_back(struct cluster_session *session, struct peer_conn *peer_conn);
