#include "daemon/server.h"

#include "api/cluster/dispatch.h"
#include "api/handlers/access.h"
#include "api/handlers/caller.h"
#include "api/handlers/guest_port.h"
#include "api/handlers/metrics.h"
#include "api/handlers/ui.h"
#include "api/http/failure.h"
#include "api/http/linger.h"
#include "api/http/peer_user.h"
#include "api/http/proxy.h"
#include "api/http/spool.h"
#include "base/log.h"
#include "diff/side.h"
#include "proto/connect.h"
#include "sandbox/lifecycle.h"
#include "sandbox/recovery.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

enum {
    BODY_MAX_BYTES = 4 * 1024 * 1024,
    CONNECTION_MEMORY_BYTES = 64 * 1024, /* contains the headers, and sets the size of a chunk */
    REFUSING_CONNECTIONS = 256,          /* accepted beyond the limit, only to be refused */
    UNTRUSTED_TIMEOUT_S = 30,
    IDLE_TIMEOUT_S = 600,
};

struct server {
    struct service *service;
    struct MHD_Daemon *daemon;
    struct upgrades upgrades;
    struct lingerers lingerers;
    char *api_key;
    enum server_kind kind;
    atomic_int connections;
};

struct exchange {
    struct request request;
    GByteArray *body;
    int64_t start_us;
    bool begun;
    bool failed; /* no reply can be sent during an upload, so the rest of it is thrown away */
    struct error failure;
};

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

static int check_limits(const struct request *request, struct error *err)
{
    size_t head_bytes =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)
            ->header_size;

    if (request->client_conn->over_limit)
        return error_set(
            err, ERROR_LIMIT,
            "this listener has its maximum number of concurrent connections, %ld; close "
            "some, or raise max_connections under [limits] in config.ini",
            request->supervisor->config->max_connections);
    if (head_bytes > REQUEST_HEAD_MAX_BYTES)
        return error_set(err, ERROR_INVALID,
                         "the request's line and headers take %zu bytes, and the "
                         "limit is %d",
                         head_bytes, REQUEST_HEAD_MAX_BYTES);
    return !request->route->receive && declares_large_body(request) ? body_too_large(err) : 0;
}

static int find_route(struct request *request, const char *path, struct error *err)
{
    const struct service *service = request->service;

    if (request_match(request, service->routes, path) ||
        (request->from_node && request_match(request, service->peer_routes, path)))
        return 0;
    /* Not 404, which clients take to mean that a sandbox or a file does not exist. */
    return error_set(err, ERROR_UNSUPPORTED, "ramet has no route %.16s %.200s", request->method,
                     path);
}

static int begin(const struct server *server, struct request *request, const char *method,
                 const char *path, struct error *err)
{
    request->method = method;
    if ((server->kind == SERVER_OWN_USER && peer_user_check(request->socket, err) < 0) ||
        (request->from_node && caller_check_node(request, err) < 0) ||
        access_read_destination(request, err) < 0)
        return -1;
    if (ui_files_match(request, path)) {
        request->route = &ui_files_route;
        return check_limits(request, err);
    }
    if (request->guest_port) {
        request->route = &guest_port_route;
    } else if (find_route(request, path, err) < 0) {
        if (!request->sandbox_id)
            caller_check_key(request, err);
        return -1;
    }
    if (check_limits(request, err) < 0)
        return -1;
    request->client_conn->trusted |= request->from_node;
    if (request->route->plane == PLANE_CONTROL) {
        if (caller_check_key(request, err) < 0)
            return -1;
        request->client_conn->trusted = true;
        return dispatch_check(request, err);
    }
    if (dispatch_check(request, err) < 0 ||
        (request->route->plane != PLANE_VOLUME && dispatch_begin(request, err) < 0))
        return -1;
    if (request->proxy)
        return 0;
    if (request->route->plane != PLANE_VOLUME && request->route->plane != PLANE_TICKET)
        return access_open_sandbox(request, err);
    if ((request->route->plane == PLANE_VOLUME ? caller_check_volume
                                               : caller_check_ticket)(request, err) < 0)
        return -1;
    request->client_conn->trusted = true;
    return 0;
}

static void set_timeout(const struct request *request)
{
    const struct client_conn *client_conn = request->client_conn;
    unsigned seconds = client_conn->trusted ? IDLE_TIMEOUT_S : UNTRUSTED_TIMEOUT_S;

    if (client_conn->ephemeral->len > 0 ||
        (client_conn->session && cluster_session_has_ephemeral(client_conn->session)))
        seconds = 0;
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

/* A request to a guest's port on this node has a proxy too, and stays with its route. */
static bool is_relayed(const struct request *request)
{
    return request->proxy && !request->agent;
}

static int receive(struct exchange *exchange, const char *data, size_t size, struct error *err)
{
    struct request *request = &exchange->request;

    if (is_relayed(request))
        return proxy_receive(request, data, size, err);
    if (request->route->receive)
        return request->route->receive(request, data, size, err);
    if (size > BODY_MAX_BYTES - exchange->body->len)
        return body_too_large(err);
    g_byte_array_append(exchange->body, (const uint8_t *)data, (guint)size);
    return 0;
}

/*
 * A body can be held back until its sender's cluster key is retired. An upload to a sandbox goes on
 * like any stream, since the sandbox's token has let it in.
 */
static int check_node_again(const struct request *request, struct error *err)
{
    if (!request->from_node || (request->sandbox && request->route->receive) ||
        caller_check_node(request, err) == 0)
        return 0;
    return error_set(err, ERROR_UNAVAILABLE, "the cluster key has changed meanwhile; try again");
}

static int finish(struct exchange *exchange, struct error *err)
{
    struct request *request = &exchange->request;
    const GByteArray *body = exchange->body;
    uint8_t flag;

    if (check_node_again(request, err) < 0)
        return -1;
    if (is_relayed(request))
        return dispatch_finish(request, err);
    if (request->route->plane == PLANE_STREAM && !request->route->receive) {
        ssize_t used = connect_parse(body->data, body->len, &flag, &request->json, err);
        if (used == 0)
            return error_set(err, ERROR_INVALID, "the body must be one whole Connect envelope");
    } else {
        request->json = body->len ? json_decode_object(body->data, body->len, err) : json_object();
    }
    if (!request->json)
        return -1;
    return request->route->plane == PLANE_CONTROL ? dispatch_handle(request, body, err)
                                                  : request->route->handle(request, err);
}

/* Counts and logs a request by its route's pattern, since its URL may contain a signature. */
static void record(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    double ms = clock_ms_since(exchange->start_us);

    metrics_record(request->service->metrics, request->route, request->status, ms / 1000);
    if (!request->supervisor->config->log_requests)
        return;

    AUTO_JSON *fields =
        json_pack("{s:s*, s:s*, s:s*, s:i, s:I, s:s*, s:s*}", "key", request_tenant(request),
                  "method", request->route ? request->route->method : NULL, "route",
                  request->route ? request->route->pattern : NULL, "status", request->status, "ms",
                  (json_int_t)ms, "sandbox", request->sandbox ? request->sandbox->record.id : NULL,
                  "error", exchange->failed ? error_kind_name(exchange->failure.kind) : NULL);
    log_line("info", fields, "request");
}

static enum MHD_Result respond(struct exchange *exchange)
{
    struct request *request = &exchange->request;

    if (exchange->failed) {
        if (request->agent && !request->reader)
            lifecycle_explain(request->supervisor, request->sandbox, request->agent,
                              &exchange->failure);
        failure_reply(request, &exchange->failure);
    }
    if (request->client_conn->over_limit)
        reply_header(request, MHD_HTTP_HEADER_CONNECTION, "close");
    ui_files_protect_origin(request);
    record(exchange);
    return request->response
               ? MHD_queue_response(request->connection, request->status, request->response)
               : MHD_NO;
}

/* Called for the request's first line. */
static void *exchange_new(void *data, const char *target, struct MHD_Connection *connection)
{
    struct server *server = data;
    struct exchange *exchange = g_new0(struct exchange, 1);

    exchange->start_us = clock_monotonic_us();
    exchange->body = g_byte_array_new();
    exchange->request = (struct request){
        .service = server->service,
        .supervisor = server->service->supervisor,
        .artifacts = server->service->supervisor->artifacts,
        .client_conn =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context,
        .connection = connection,
        .upgrades = &server->upgrades,
        .target = g_strdup(target),
        .socket =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        .admin_key = server->api_key,
        .local = !server->api_key,
        .from_node = server->kind == SERVER_PEER,
        .strings = g_ptr_array_new_with_free_func(g_free),
    };
    exchange->request.client_conn->settled = false;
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

        /* An early reply closes the connection, so it is kept for a body that may be long. */
        const struct request *request = &exchange->request;
        bool long_body =
            declares_large_body(request) || (request->route && request->route->receive);
        key_conns_set(&request->service->key_conns, &request->client_conn->key_conn,
                      request->socket, exchange->failed ? NULL : request->key,
                      exchange->failed ? "" : request->ui_session);
        set_timeout(request);
        return exchange->failed && long_body ? respond(exchange) : MHD_YES;
    }
    if (*upload_size > 0) {
        exchange->failed =
            exchange->failed || receive(exchange, upload, *upload_size, &exchange->failure) < 0;
        *upload_size = 0;
        return MHD_YES;
    }
    exchange->request.client_conn->settled = true;
    exchange->failed = exchange->failed || finish(exchange, &exchange->failure) < 0;
    return respond(exchange);
}

static void on_completed(void *data, struct MHD_Connection *connection, void **context,
                         enum MHD_RequestTerminationCode reason)
{
    const struct server *server = data;
    struct exchange *exchange = TAKE(*context);

    (void)connection;
    if (!exchange)
        return;

    struct request *request = &exchange->request;
    if (request->stop_daemon)
        eventfd_write(server->service->stop, 1);
    if (reason == MHD_REQUEST_TERMINATED_COMPLETED_OK)
        set_timeout(request);
    if (request->state)
        request->free_state(request->state);
    proxy_close(request);
    g_clear_pointer(&request->spool, spool_free);
    g_clear_pointer(&request->response, MHD_destroy_response);
    g_clear_pointer(&request->agent, agent_conn_unref);
    g_clear_pointer(&request->reader, disk_reader_free);
    g_clear_pointer(&request->tunnel, forwards_unref);
    g_clear_pointer(&request->sandbox, sandbox_unref);
    g_clear_pointer(&request->key, api_key_free);
    g_ptr_array_unref(request->strings);
    json_decref(request->json);
    g_free(request->parameter);
    g_free(request->second_parameter);
    g_free(request->target);
    g_free(request->sandbox_id);
    g_byte_array_unref(exchange->body);
    g_free(exchange);
}

/* Whether a connection that is being closed may get more of a request that was refused early. */
static bool may_still_send(int socket, const struct client_conn *client_conn)
{
    ssize_t waiting = recv(socket, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT);

    return waiting > 0 || (waiting < 0 && errno == EAGAIN && !client_conn->settled);
}

static void on_connection(void *data, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode event)
{
    struct server *server = data;
    struct service *service = server->service;

    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        struct client_conn *client_conn = *context = g_new0(struct client_conn, 1);

        client_conn->ephemeral = sandbox_array_new();
        client_conn->session = service->cluster ? cluster_session_new(service->cluster) : NULL;
        client_conn->trusted = !server->api_key;
        client_conn->over_limit =
            server->connections >= service->supervisor->config->max_connections;
        server->connections += !client_conn->over_limit;
        service->connections++;
        if (server->kind == SERVER_PEER)
            cluster_certify_peer(
                service->cluster,
                MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)
                    ->tls_session);
        return;
    }

    g_autofree struct client_conn *client_conn = TAKE(*context);
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    key_conns_set(&service->key_conns, &client_conn->key_conn, socket, NULL, "");
    if (may_still_send(socket, client_conn))
        linger_begin(&server->lingerers, socket, client_conn->trusted);
    for (guint i = 0; i < client_conn->ephemeral->len; i++)
        lifecycle_abandon(service->supervisor, client_conn->ephemeral->pdata[i]);
    g_ptr_array_unref(client_conn->ephemeral);
    g_clear_pointer(&client_conn->diff_side, diff_side_free);
    g_clear_pointer(&client_conn->session, cluster_session_free);
    server->connections -= !client_conn->over_limit;
    service->connections--;
}

/* Decoding "%2F" before routing would split a name in two, so each part is decoded later. */
static size_t keep_escapes(void *data, struct MHD_Connection *connection, char *text)
{
    (void)data;
    (void)connection;
    return strlen(text);
}

struct server *server_start(struct service *service, int listener, enum server_kind kind,
                            const char *api_key, const struct tls *tls, struct error *err)
{
    AUTO(server_stopp) struct server *server = g_new0(struct server, 1);
    unsigned most_connections =
        (unsigned)service->supervisor->config->max_connections + REFUSING_CONNECTIONS;
    const struct MHD_OptionItem secure[] = {
        { tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, tls ? tls->certificate : NULL },
        { MHD_OPTION_HTTPS_MEM_KEY, 0, tls ? tls->key : NULL },
        { MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1" },
        { MHD_OPTION_END, 0, NULL },
    };

    *server = (struct server){ .service = service, .api_key = g_strdup(api_key), .kind = kind };
    server->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
            MHD_ALLOW_UPGRADE | (tls ? MHD_USE_TLS : 0),
        0, NULL, NULL, on_request, server, MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, most_connections, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
        (size_t)CONNECTION_MEMORY_BYTES, MHD_OPTION_CONNECTION_TIMEOUT,
        (unsigned)(api_key ? UNTRUSTED_TIMEOUT_S : IDLE_TIMEOUT_S), MHD_OPTION_NOTIFY_COMPLETED,
        on_completed, server, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_URI_LOG_CALLBACK, exchange_new, server, MHD_OPTION_UNESCAPE_CALLBACK,
        keep_escapes, NULL, MHD_OPTION_ARRAY, secure, MHD_OPTION_END);
    if (!server->daemon) {
        error_sys(err, errno, "start the HTTP server");
        return NULL;
    }
    return TAKE(server);
}

struct server *server_start_peer(struct service *service, int listener, struct error *err)
{
    const struct cluster_secrets secrets = cluster_secrets(service->cluster);
    const struct tls tls = { .certificate = secrets.certificate, .key = secrets.private_key };

    return server_start(service, listener, SERVER_PEER, secrets.peer_key, &tls, err);
}

void server_stop(struct server *server)
{
    upgrades_close(&server->upgrades);
    linger_close(&server->lingerers);
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    g_free(server->api_key);
    g_free(server);
}
