/* One HTTP request, as a route's handler sees it, and the ways to answer it. */
#pragma once

#include "api/http/service.h"
#include "cluster/cluster.h"

#include <microhttpd.h>

#define TRAFFIC_TOKEN_HEADER "e2b-traffic-access-token"
#define PEER_TENANT_HEADER PEER_HEADERS "tenant" /* TENANT/ID of the client's key */

/* Decides how a request is authorised, how its body is read, and how errors are worded. */
enum plane {
    PLANE_CONTROL, /* the API key on TCP; JSON */
    PLANE_TICKET,  /* a ticket in the query; any body */
    PLANE_VOLUME,  /* a volume's token; any body */
    PLANE_DATA,    /* one sandbox's token; any body */
    PLANE_RPC,     /* the token; a unary Connect call */
    PLANE_STREAM,  /* the token; a streaming Connect call */
};

/* Which node of a cluster serves a route. All but the first need the node to have its lease. */
enum route_policy {
    ROUTE_SELF,       /* this node, since the route is about the node itself */
    ROUTE_ANY,        /* this node, since every node gives the same answer */
    ROUTE_OWNER,      /* the node that owns the sandbox */
    ROUTE_RESUME,     /* the owner, but a paused sandbox goes to the best node */
    ROUTE_CREATE,     /* the best node for a new sandbox */
    ROUTE_BUILD,      /* the node that builds the template */
    ROUTE_NAMED,      /* the node that the path or the ticket names, or else this node */
    ROUTE_PORT_OPEN,  /* this node, through a tunnel if another node owns the sandbox */
    ROUTE_PORT_CLOSE, /* this node if it has that tunnel, and otherwise the owner */
};

/* Whether a tenant's key may call a route, and what the route's first "*" then means. */
enum route_access {
    FOR_ADMIN,  /* the administrator alone */
    FOR_ANY,    /* any key; the "*" is left as it is */
    FOR_OWN,    /* one of the key's own things */
    FOR_SOURCE, /* an image, a snapshot or a template, of its own or shared with it */
    FOR_VOLUME, /* a volume, likewise */
};

struct request;

/* Runs once the body has come. Answers through a reply_ function, or fails. */
typedef int handler(struct request *request, struct error *err);

/* Takes a body piece by piece. */
typedef int receiver(struct request *request, const void *data, size_t size, struct error *err);

struct route {
    const char *method;
    const char *pattern; /* two segments may be "*" */
    enum plane plane;
    enum route_policy policy;
    enum route_access access;
    handler *handle;
    receiver *receive; /* if set, the body is streamed to this and not kept */
};

/* What lasts as long as a client's connection. */
struct client_conn {
    GPtrArray *ephemeral;            /* the sandboxes that end with the connection */
    struct cluster_session *session; /* NULL outside a cluster */
    struct diff_side *diff_side;     /* of the diff that another node is making, or NULL */
    struct key_conn key_conn;
    bool over_limit;
    bool trusted; /* the client has shown a key or a token */
    bool settled; /* the last request has been read to its end */
};

struct request {
    struct service *service;
    struct supervisor *supervisor;
    struct artifacts *artifacts;
    struct client_conn *client_conn;
    struct MHD_Connection *connection;
    const struct route *route;
    struct upgrades *upgrades;
    struct api_key *key;                       /* NULL for the administrator */
    const char *admin_key;                     /* the listener's; NULL on a Unix socket */
    char ui_session[UI_SESSION_ID_LENGTH + 1]; /* empty unless the web console calls */
    const char *method;
    char *target;            /* as it came, with its query */
    char *sandbox_id;        /* on the data plane, from a header or the host name */
    int guest_port;          /* 0 unless the request is for a server in the guest */
    int socket;              /* for noticing that the client has gone */
    bool local;              /* the request came over a Unix socket */
    bool from_node;          /* the request came to the peer API */
    struct proxy *proxy;     /* set while the request is being passed on */
    char *parameter;         /* what the first "*" matched, decoded, and as a stored name */
    char *second_parameter;  /* what the second "*" matched */
    json_t *json;            /* the body; {} if there was none */
    struct spool *spool;     /* or the body as a file */
    struct sandbox *sandbox; /* set on the data plane, as is `agent` */
    struct agent_conn *agent;
    struct disk_reader *reader; /* the VM behind `agent`, if the sandbox has failed */
    struct forwards *tunnel; /* set if the request is for this host's ports to a remote sandbox */

    void *state; /* the handler's own */
    void (*free_state)(void *state);
    GPtrArray *strings;

    unsigned status;
    struct MHD_Response *response;
    bool stop_daemon; /* once the response has gone out */
};

/*
 * Sets request->route and the parameters, if a route in the table matches. The table ends with a
 * zeroed route. `path` is as it came, not decoded.
 */
bool request_match(struct request *request, const struct route *routes, const char *path);

const char *request_header(const struct request *request, const char *name);

/* Whether the client used TLS, as far as this daemon can tell. */
bool request_is_secure(const struct request *request);

/* A decoded query parameter, or `fallback`. The request owns the text. */
const char *request_query(struct request *request, const char *name, const char *fallback);

/* Reads a whole number from the query. A missing parameter leaves `*out` alone. */
int request_query_int(struct request *request, const char *name, int64_t min, int64_t max,
                      int64_t *out, struct error *err);
bool request_query_flag(struct request *request, const char *name);

/* The guest user for a Connect call. The request owns the text. Returns NULL after a failure. */
const char *request_user(struct request *request, struct error *err);

/* How long a stream may be silent before its client wants a sign of life. */
int64_t request_keepalive_ms(const struct request *request);

/* How much a stream should take from a guest at once: less when there are many, to bound memory. */
uint32_t request_read_bytes(const struct request *request);

/* The tenant of the request's key, or NULL. */
const char *request_tenant(const struct request *request);

/*
 * These turn a name that the client gave into a stored name, which the request owns: of one of its
 * things, of a new thing, and as visibility_resolve_source does. NULL stays NULL.
 */
const char *request_own_name(struct request *request, const char *name);
const char *request_new_name(struct request *request, const char *name);
int request_source_name(struct request *request, const char **name, struct error *err);

/* Takes an answer, and returns it with the names as the client knows them. */
json_t *request_plain_names(const struct request *request, json_t *answer);

/* The sandbox that "*" names. The request owns the reference. */
struct sandbox *request_sandbox(struct request *request, struct error *err);

/* Removes the sandbox when this request's connection closes. */
void request_add_ephemeral(struct request *request, struct sandbox *sandbox);

/* Each returns 0. reply_json takes `body`, and calls request_plain_names on the control plane.
 * reply_text takes `text`. */
int reply_empty(struct request *request, unsigned status);
int reply_json(struct request *request, unsigned status, json_t *body);
int reply_text(struct request *request, const char *content_type, GString *text);

/* Answers with a part of a file, and takes `fd`. */
int reply_from_fd(struct request *request, int fd, off_t offset, uint64_t size);

/* Adds a header to the response that a reply_ function has made. A NULL `value` adds nothing. */
void reply_header(struct request *request, const char *name, const char *value);

enum { STREAM_MORE, STREAM_END, STREAM_ABORT };

/*
 * Answers with a stream. `next` appends to `out` and returns STREAM_*. It may block, and may use
 * request->state.
 */
int reply_stream(struct request *request, const char *content_type,
                 int (*next)(struct request *request, GByteArray *out));

/* As reply_stream, for a body whose size is known. */
int reply_stream_of(struct request *request, uint64_t size, const char *content_type,
                    int (*next)(struct request *request, GByteArray *out));
