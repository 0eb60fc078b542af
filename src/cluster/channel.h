/*
 * A connection to another node's link: HTTP/1.1 in TLS. This side accepts only the key pair that
 * comes from the cluster key, and each request shows a secret that does. One thread at a time.
 */
#pragma once

#include "cluster/cluster.h"

#define LINK_HEADERS "ramet-link-"
#define LINK_KEY_HEADER "ramet-link-key"
#define LINK_HOPS_HEADER "ramet-link-hops"     /* how often the request has been passed on */
#define LINK_PLACED_HEADER "ramet-link-placed" /* the receiver was chosen, and is not to choose */
#define LINK_ROUTES "/ramet/v1/link/"

struct channel;

/* ERROR_UNAVAILABLE, as are all failures of the connection. `node` is a node's record. */
struct channel *channel_open(const struct cluster *cluster, const json_t *node, struct error *err);
void channel_close(struct channel *channel);
DEFINE_CLEANUP(struct channel *, channel_close)

/* Whether it is open, with nothing to read. */
bool channel_is_idle(struct channel *channel);

/* These wait for as long as the other host answers, or until `hangup_fd` hangs up. */
int channel_send(struct channel *channel, const void *data, size_t size, int hangup_fd,
                 struct error *err);
int channel_receive(struct channel *channel, GByteArray *out, int hangup_fd, struct error *err);

/* As conduit_join, with the socket `fd` as the client. */
void channel_relay(struct channel *channel, GByteArray *first, int fd);

/* A POST of `body`, or with NULL a GET. Returns the reply, an object. An error of the other node's
 * becomes this one's. */
json_t *channel_call(struct channel *channel, const char *path, const json_t *body, int hangup_fd,
                     struct error *err);

/* Has the other node turn it into a byte stream, whose start is left in `first`. */
int channel_upgrade(struct channel *channel, const char *path, GByteArray *first,
                    struct error *err);

/*
 * The channels that serve one client's connection, and end with it. So a sandbox that is bound to
 * that connection can be on any node. Start it zeroed.
 */
struct channels {
    GQueue idle;
    bool bind; /* some sandbox is bound, so none is closed early */
};

/* One that was put back, or a new one. */
struct channel *channels_take(struct channels *channels, const struct cluster *cluster,
                              const json_t *node, struct error *err);
void channels_put_back(struct channels *channels, struct channel *channel);
void channels_clear(struct channels *channels);
