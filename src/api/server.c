#include "api/server.h"

#include "api/failure.h"
#include "api/guest_port.h"
#include "api/routes.h"
#include "base/digest.h"
#include "base/text.h"
#include "proto/connect.h"
#include "sandbox/lifecycle.h"
#include "sandbox/port.h"

#include <sys/eventfd.h>

enum {
    AGENT_PORT = 49983, /* where E2B's clients look for the guest's daemon */
    BODY_MAX_BYTES = 4 * 1024 * 1024,
    CONNECTION_LIMIT = 4096,
    CONNECTION_MEMORY_BYTES = 256 * 1024, /* holds the headers, and sets the size of a chunk */
    IDLE_TIMEOUT_S = 600,
};

struct server {
    struct host *host;
    struct MHD_Daemon *daemon;
    struct upgrades upgrades;
    char *api_key;
    int stop;
};

struct exchange {
    struct request request;
    GByteArray *body;
    bool begun;
    bool failed; /* no reply can be sent during an upload, so the rest of it is thrown away */
    struct error failure;
};

/* By E2B's headers, or else by a host name of the form PORT-ID.DOMAIN. */
static int read_destination(struct request *request, struct error *err)
{
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);
    const char *id = request_header(request, "e2b-sandbox-id");
    const char *port = request_header(request, "e2b-sandbox-port");
    g_autofree char *label = host ? g_ascii_strdown(host, (gssize)strcspn(host, ".:")) : NULL;
    char *dash = label ? label + strspn(label, G_CSET_DIGITS) : NULL;
    int64_t number = AGENT_PORT;

    if (!id && dash && dash > label && *dash == '-' && strlen(dash + 1) == SANDBOX_ID_LENGTH) {
        *dash = '\0';
        port = label;
        id = dash + 1;
    }
    request->sandbox_id = g_strdup(id);
    if (id && port && text_parse_count(port, 1, PORT_MAX, &number, err) < 0)
        return error_wrap(err, "the sandbox's port");
    request->guest_port = number == AGENT_PORT ? 0 : (int)number;
    return 0;
}

static int authorise_traffic(const struct request *request, struct error *err)
{
    AUTO_JSON *network = network_document(request->sandbox->network);

    if (json_get_flag(network, "public_traffic") ||
        sandbox_accepts_traffic_token(request->sandbox,
                                      request_header(request, TRAFFIC_TOKEN_HEADER)))
        return 0;
    return error_set(err, ERROR_UNAUTHENTICATED,
                     TRAFFIC_TOKEN_HEADER
                     " is not this sandbox's; each sandbox and each fork has its own");
}

static int authorise_data(struct request *request, struct error *err)
{
    const char *id = request->sandbox_id;
    bool health = strcmp(request->route->pattern, "/health") == 0;

    if (!id)
        return health ? 0 : error_set(err, ERROR_INVALID, "the header e2b-sandbox-id is missing");

    /* By whole id only: before the token is checked, names and prefixes would be an oracle. */
    request->sandbox = registry_find(request->host->registry, id, err);
    if (!request->sandbox || strcmp(request->sandbox->id, id) != 0)
        return error_set(err, ERROR_NOT_RUNNING, "sandbox '%.100s' was not found", id);
    request->link = sandbox_link(request->sandbox, err);
    if (!request->link)
        return -1;
    if (request->guest_port)
        return authorise_traffic(request, err);
    if (!health &&
        !sandbox_accepts_token(request->sandbox, request_header(request, "x-access-token")))
        return error_set(
            err, ERROR_UNAUTHENTICATED,
            "x-access-token is not this sandbox's; each sandbox and each fork has its own");
    return 0;
}

static int body_too_large(struct error *err)
{
    return error_set(err, ERROR_INVALID, "the request's body is over the limit of %d bytes",
                     BODY_MAX_BYTES);
}

static bool declares_large_body(const struct request *request)
{
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);

    return length && g_ascii_strtoull(length, NULL, 10) > BODY_MAX_BYTES;
}

static int begin(const struct server *server, struct request *request, const char *method,
                 const char *path, struct error *err)
{
    const char *key = request_header(request, "x-api-key");

    request->method = method;
    if (read_destination(request, err) < 0)
        return -1;
    if (request->guest_port)
        request->route = &guest_port_route;
    else if (routes_match(request, method, path, err) < 0)
        return -1;
    if (request->route->plane != PLANE_CONTROL && authorise_data(request, err) < 0)
        return -1;
    if (request->route->plane == PLANE_CONTROL && server->api_key &&
        !digest_secret_matches(key, server->api_key))
        return error_set(err, ERROR_UNAUTHENTICATED,
                         "x-api-key is missing or wrong; the key is in the file " HOME_API_KEY
                         " in the daemon's RAMET_HOME");
    if (!request->route->receive && declares_large_body(request))
        return body_too_large(err);
    return 0;
}

static int receive(struct exchange *exchange, const char *data, size_t size, struct error *err)
{
    struct request *request = &exchange->request;

    if (request->route->receive)
        return request->route->receive(request, data, size, err);
    if (size > BODY_MAX_BYTES - exchange->body->len)
        return body_too_large(err);
    g_byte_array_append(exchange->body, (const uint8_t *)data, (guint)size);
    return 0;
}

static int finish(struct exchange *exchange, struct error *err)
{
    struct request *request = &exchange->request;
    const GByteArray *body = exchange->body;
    uint8_t flag;

    if (request->route->plane == PLANE_STREAM) {
        ssize_t used = connect_parse(body->data, body->len, &flag, &request->json, err);
        if (used == 0)
            return error_set(err, ERROR_INVALID, "the body must be one whole Connect envelope");
    } else {
        request->json = body->len ? json_decode_object(body->data, body->len, err) : json_object();
    }
    return request->json ? request->route->handle(request, err) : -1;
}

static enum MHD_Result respond(struct exchange *exchange)
{
    struct request *request = &exchange->request;

    if (exchange->failed) {
        if (request->link)
            lifecycle_explain(request->host, request->sandbox, &exchange->failure);
        failure_reply(request, &exchange->failure);
    }
    return request->response
               ? MHD_queue_response(request->connection, request->status, request->response)
               : MHD_NO;
}

/* Called for the request's first line. */
static void *exchange_new(void *data, const char *target, struct MHD_Connection *connection)
{
    struct server *server = data;
    struct exchange *exchange = g_new0(struct exchange, 1);

    exchange->body = g_byte_array_new();
    exchange->request = (struct request){
        .host = server->host,
        .connection = connection,
        .upgrades = &server->upgrades,
        .target = g_strdup(target),
        .socket =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        .local = !server->api_key,
        .strings = g_ptr_array_new_with_free_func(g_free),
    };
    return exchange;
}

/* Called for the headers, for each piece of the body, and once more at its end. */
static enum MHD_Result on_request(void *data, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **context)
{
    struct exchange *exchange = *context;

    (void)version;
    (void)connection;
    if (!exchange->begun) {
        exchange->begun = true;
        exchange->failed = begin(data, &exchange->request, method, path, &exchange->failure) < 0;

        /* An early reply closes the connection, and a client that is still sending may miss it. */
        const struct request *request = &exchange->request;
        bool long_body =
            declares_large_body(request) || (request->route && request->route->receive);
        return exchange->failed && long_body ? respond(exchange) : MHD_YES;
    }
    if (*upload_size > 0) {
        exchange->failed =
            exchange->failed || receive(exchange, upload, *upload_size, &exchange->failure) < 0;
        *upload_size = 0;
        return MHD_YES;
    }
    exchange->failed = exchange->failed || finish(exchange, &exchange->failure) < 0;
    return respond(exchange);
}

static void on_completed(void *data, struct MHD_Connection *connection, void **context,
                         enum MHD_RequestTerminationCode reason)
{
    const struct server *server = data;
    struct exchange *exchange = TAKE(*context);

    (void)connection;
    (void)reason;
    if (!exchange)
        return;

    struct request *request = &exchange->request;
    if (request->stop_daemon)
        eventfd_write(server->stop, 1);
    if (request->state)
        request->free_state(request->state);
    g_clear_pointer(&request->response, MHD_destroy_response);
    g_clear_pointer(&request->link, link_unref);
    g_clear_pointer(&request->sandbox, sandbox_unref);
    g_ptr_array_unref(request->strings);
    json_decref(request->json);
    g_free(request->parameter);
    g_free(request->target);
    g_free(request->sandbox_id);
    g_byte_array_unref(exchange->body);
    g_free(exchange);
}

/* A connection's context is the array of sandboxes that are bound to it. */
static void on_connection(void *data, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode event)
{
    const struct server *server = data;

    (void)connection;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = sandbox_array_new();
        return;
    }

    g_autoptr(GPtrArray) bound = TAKE(*context);
    for (guint i = 0; i < bound->len; i++)
        lifecycle_abandon(server->host, bound->pdata[i]);
}

/* Decoding "%2F" before routing would split a name in two. Each part is decoded where it is used.
 */
static size_t keep_escapes(void *data, struct MHD_Connection *connection, char *text)
{
    (void)data;
    (void)connection;
    return strlen(text);
}

struct server *server_start(struct host *host, int listener, const char *api_key, int stop,
                            struct error *err)
{
    AUTO(server_stopp) struct server *server = g_new0(struct server, 1);

    *server = (struct server){ .host = host, .api_key = g_strdup(api_key), .stop = stop };
    server->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
            MHD_ALLOW_UPGRADE,
        0, NULL, NULL, on_request, server, MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTION_LIMIT, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
        (size_t)CONNECTION_MEMORY_BYTES, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_TIMEOUT_S,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server, MHD_OPTION_NOTIFY_CONNECTION,
        on_connection, server, MHD_OPTION_URI_LOG_CALLBACK, exchange_new, server,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL, MHD_OPTION_END);
    if (!server->daemon) {
        error_sys(err, errno, "start the HTTP server");
        return NULL;
    }
    return TAKE(server);
}

void server_stop(struct server *server)
{
    upgrades_close(&server->upgrades);
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    g_free(server->api_key);
    g_free(server);
}
