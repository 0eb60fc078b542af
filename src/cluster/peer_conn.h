/*
 * A connection to another node's link: HTTP/1.1 in TLS. This side accepts only the key pair that
 * comes from the cluster key, and each request shows a secret that does. One thread at a time.
 */
#pragma once

#include "cluster/cluster.h"

#define PEER_HEADERS "ramet-link-"
#define PEER_KEY_HEADER "ramet-link-key"
#define PEER_HOPS_HEADER "ramet-link-hops"     /* how often the request has been passed on */
#define PEER_PLACED_HEADER "ramet-link-placed" /* the receiver was chosen, and is not to choose */
#define PEER_ROUTES "/ramet/v1/link/"

struct peer_conn;

/* ERROR_UNAVAILABLE, as are all failures of the connection. `node` is a node's record. */
struct peer_conn *peer_conn_open(const struct cluster *cluster, const json_t *node,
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

/*
 * The channels that serve one client's connection, and end with it. So a sandbox that is bound to
 * that connection can be on any node. Start it zeroed.
 */
struct peer_conns {
    GQueue idle;
    bool bind; /* some sandbox is bound, so none is closed early */
};

/* One that was put back, or a new one. */
struct peer_conn *peer_conns_take(struct peer_conns *peer_conns, const struct cluster *cluster,
                                  const json_t *node, struct error *err);
void peer_conns_put_back(struct peer_conns *peer_conns, struct peer_conn *peer_conn);
void peer_conns_clear(struct peer_conns *peer_conns);
