#include "api/http/proxy.h"

#include "base/byte_stream.h"
#include "base/lock.h"
#include "net/http.h"

#include <gnutls/gnutls.h>
#include <sys/socket.h>

enum { RESPONSE_BLOCK_BYTES = 128 * 1024 };

static ssize_t tls_result(ssize_t count)
{
    if (count == GNUTLS_E_AGAIN || count == GNUTLS_E_INTERRUPTED)
        return 0;
    return count > 0 ? count : -1;
}

static ssize_t tls_send(const struct byte_stream *stream, const void *data, size_t size)
{
    return tls_result(gnutls_record_send(stream->state, data, size));
}

static ssize_t tls_receive(const struct byte_stream *stream, void *data, size_t size)
{
    /* GnuTLS would send no more once it had seen the socket's end. */
    if (gnutls_record_check_pending(stream->state) == 0 &&
        recv(stream->fd, data, 1, MSG_PEEK | MSG_DONTWAIT) == 0)
        return -1;
    return tls_result(gnutls_record_recv(stream->state, data, size));
}

struct serving {
    struct transport *transport;
    int fd;
};

static void *relay_and_shut_down(void *data)
{
    const struct serving *serving = data;

    serving->transport->relay(serving->transport, serving->fd);
    shutdown(serving->fd, SHUT_RDWR);
    return NULL;
}

/* libmicrohttpd offers a plain socket for this, but that socket never shows the client's EOF. */
static void serve_through_tls(int socket, gnutls_session_t session, struct transport *transport)
{
    g_autoptr(GByteArray) outward = g_byte_array_new();
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return;

    struct serving serving = { transport, pair[1] };
    GThread *thread = g_thread_try_new("upgraded", relay_and_shut_down, &serving, NULL);
    if (thread) {
        byte_stream_join((struct byte_stream){ socket, session, tls_send, tls_receive },
                         byte_stream_plain(pair[0]), outward);
        shutdown(pair[0], SHUT_RDWR);
        g_thread_join(thread);
    }
    closep(&pair[0]);
    closep(&pair[1]);
}

static bool enlist(struct upgrades *upgrades, int socket)
{
    LOCKED(&upgrades->lock);
    g_queue_push_tail(&upgrades->sockets, GINT_TO_POINTER(socket));
    return !upgrades->closing;
}

/* Has the transport relay a plain socket, then ends the connection. */
static void upgrade_serve(struct transport *transport, struct MHD_UpgradeResponseHandle *handle)
{
    const struct request *request = transport->request;
    const union MHD_ConnectionInfo *tls =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    struct upgrades *upgrades = request->upgrades;

    if (enlist(upgrades, request->socket)) {
        if (tls)
            serve_through_tls(request->socket, tls->tls_session, transport);
        else
            transport->relay(transport, request->socket);
    }

    LOCKED(&upgrades->lock);
    g_queue_remove(&upgrades->sockets, GINT_TO_POINTER(request->socket));
    MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
    g_cond_broadcast(&upgrades->changed);
}

void upgrades_close(struct upgrades *upgrades)
{
    LOCKED(&upgrades->lock);
    upgrades->closing = true;
    for (const GList *item = upgrades->sockets.head; item; item = item->next)
        shutdown(GPOINTER_TO_INT(item->data), SHUT_RDWR);
    while (upgrades->sockets.length > 0)
        g_cond_wait(&upgrades->changed, &upgrades->lock);
}

struct proxy {
    struct transport *transport;
    struct http_head head; /* of the reply */
    struct http_body body;
    int status;
    bool chunked;  /* the request's body is sent in chunks */
    bool unwanted; /* the server has stopped reading the request */
};

void proxy_open(struct request *request, struct transport *transport)
{
    transport->request = request;
    transport->input = g_byte_array_new();
    request->proxy = g_new0(struct proxy, 1);
    request->proxy->transport = transport;
}

static bool is_whole(const struct proxy *proxy)
{
    const char *connection = http_header(&proxy->head, MHD_HTTP_HEADER_CONNECTION);

    return proxy->status >= MHD_HTTP_OK && !proxy->unwanted && proxy->transport->input->len == 0 &&
           (proxy->body.state == BODY_DONE || proxy->status == MHD_HTTP_NO_CONTENT) &&
           !(connection && g_ascii_strcasecmp(connection, "close") == 0);
}

void proxy_close(struct request *request)
{
    g_autofree struct proxy *proxy = TAKE(request->proxy);

    if (!proxy)
        return;

    bool whole = is_whole(proxy);
    g_byte_array_unref(proxy->transport->input);
    proxy->transport->close(proxy->transport, whole);
    http_head_clear(&proxy->head);
}

struct copying {
    GString *head;
    const char *const *withheld;
};

static enum MHD_Result add_header(void *data, enum MHD_ValueKind kind, const char *name,
                                  const char *value)
{
    const struct copying *copying = data;
    g_autofree char *lower = g_ascii_strdown(name, -1);

    (void)kind;
    if (http_is_token(name) && value && !strpbrk(value, "\r\n") && !http_is_hop_header(name) &&
        !g_strv_contains(copying->withheld, lower) && !g_str_has_prefix(lower, PEER_HEADERS))
        g_string_append_printf(copying->head, "%s: %s\r\n", name, value);
    return MHD_YES;
}

GString *proxy_head(const struct request *request, const char *const *withheld)
{
    struct copying copying = { g_string_new(NULL), withheld };

    /* The next server might take a CR or an LF in the target for the end of the line. */
    g_string_printf(copying.head, "%s %s", request->method, request->target);
    g_strdelimit(copying.head->str, "\r\n", '?');
    g_string_append(copying.head, " HTTP/1.1\r\n");
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, add_header, &copying);
    /* Only another node gets requests of the control plane. It has the key's row, and not its
     * secret. */
    if (request->key && request->route->plane == PLANE_CONTROL)
        g_string_append_printf(copying.head, PEER_TENANT_HEADER ": %s/%s\r\n", request->key->name,
                               request->key->id);
    return copying.head;
}

static int pass_on(struct proxy *proxy, const void *data, size_t size, struct error *err)
{
    int result = proxy->unwanted ? 1 : proxy->transport->send(proxy->transport, data, size, err);

    proxy->unwanted = result > 0;
    return MIN(result, 0);
}

int proxy_begin(struct request *request, GString *head, const GByteArray *body, bool keep_alive,
                struct error *err)
{
    const char *upgrade = request_header(request, MHD_HTTP_HEADER_UPGRADE);
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    struct proxy *proxy = request->proxy;

    proxy->chunked = !body && request_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING);
    if (proxy->chunked)
        g_string_append(head, "Transfer-Encoding: chunked\r\n");
    else if (body || length)
        g_string_append_printf(head, "Content-Length: %lu\r\n",
                               body ? body->len : g_ascii_strtoull(length, NULL, 10));
    if (upgrade && http_is_token(upgrade))
        g_string_append_printf(head, "Connection: Upgrade\r\nUpgrade: %s\r\n", upgrade);
    else if (!keep_alive)
        g_string_append(head, "Connection: close\r\n");
    g_string_append(head, "\r\n");
    if (body)
        g_string_append_len(head, (const char *)body->data, body->len);
    return pass_on(proxy, head->str, head->len, err);
}

int proxy_receive(struct request *request, const void *data, size_t size, struct error *err)
{
    g_autoptr(GString) chunk = g_string_new(NULL);

    if (!request->proxy->chunked)
        return pass_on(request->proxy, data, size, err);
    g_string_printf(chunk, "%zx\r\n", size);
    g_string_append(g_string_append_len(chunk, data, (gssize)size), "\r\n");
    return pass_on(request->proxy, chunk->str, chunk->len, err);
}

/* Reads the reply's head and returns its status. Informational replies are skipped. */
static int read_head(struct proxy *proxy, struct error *err)
{
    struct transport *transport = proxy->transport;
    struct http_head *head = &proxy->head;

    for (guint64 status;;) {
        ssize_t size = http_parse_head(transport->input->data, transport->input->len, head);
        int more = size == 0 ? transport->receive(transport, err) : 0;

        if (more < 0)
            return -1;
        if (more > 0)
            continue;
        if (size <= 0 || !g_ascii_string_to_unsigned(head->words[1], 10, 100, 599, &status, NULL) ||
            !http_body_begin(&proxy->body, head, false))
            return transport->explain_bad_reply(transport, err);
        g_byte_array_remove_range(transport->input, 0, (guint)size);
        if (status >= MHD_HTTP_OK || status == MHD_HTTP_SWITCHING_PROTOCOLS)
            return (int)status;
    }
}

int proxy_await(struct request *request, struct error *err)
{
    struct proxy *proxy = request->proxy;

    if (proxy->chunked && pass_on(proxy, "0\r\n\r\n", strlen("0\r\n\r\n"), err) < 0)
        return -1;
    proxy->status = read_head(proxy, err);
    if (proxy->status == MHD_HTTP_SWITCHING_PROTOCOLS &&
        !(http_header(&proxy->head, MHD_HTTP_HEADER_UPGRADE) &&
          request_header(request, MHD_HTTP_HEADER_UPGRADE)))
        return proxy->transport->explain_bad_reply(proxy->transport, err);
    return proxy->status;
}

static ssize_t read_content(void *data, uint64_t position, char *out, size_t capacity)
{
    struct proxy *proxy = data;
    struct error ignored;

    (void)position;
    for (;;) {
        ssize_t size = http_body_read(&proxy->body, proxy->transport->input, out, capacity);

        if (size > 0)
            return size;
        if (proxy->body.state == BODY_DONE)
            return MHD_CONTENT_READER_END_OF_STREAM;

        int more = size < 0 ? -1 : proxy->transport->receive(proxy->transport, &ignored);
        if (more <= 0)
            return more == 0 && proxy->body.state == BODY_UNTIL_CLOSE
                       ? MHD_CONTENT_READER_END_OF_STREAM
                       : MHD_CONTENT_READER_END_WITH_ERROR;
    }
}

static void on_upgrade(void *data, struct MHD_Connection *connection, void *context,
                       const char *early, size_t early_size, MHD_socket fd,
                       struct MHD_UpgradeResponseHandle *handle)
{
    struct proxy *proxy = data;
    struct error ignored;

    (void)connection;
    (void)context;
    (void)fd;
    if (pass_on(proxy, early, early_size, &ignored) == 0)
        upgrade_serve(proxy->transport, handle);
    else
        MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
}

void proxy_reply(struct request *request)
{
    struct proxy *proxy = request->proxy;
    const struct http_head *head = &proxy->head;
    const char *upgrade = http_header(head, MHD_HTTP_HEADER_UPGRADE);
    bool switches = proxy->status == MHD_HTTP_SWITCHING_PROTOCOLS;
    bool counted = http_header(head, MHD_HTTP_HEADER_CONTENT_LENGTH);

    request->status = (unsigned)proxy->status;
    request->response =
        switches
            ? MHD_create_response_for_upgrade(on_upgrade, proxy)
            : MHD_create_response_from_callback(counted ? proxy->body.left : MHD_SIZE_UNKNOWN,
                                                RESPONSE_BLOCK_BYTES, read_content, proxy, NULL);
    for (const struct http_header *header = head->headers;
         request->response && header < head->headers + head->count; header++)
        if (!http_is_hop_header(header->name) || (header->value == upgrade && switches))
            MHD_add_response_header(request->response, header->name, header->value);
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
}

void proxy_switch(struct request *request)
{
    request->status = MHD_HTTP_SWITCHING_PROTOCOLS;
    request->response = MHD_create_response_for_upgrade(on_upgrade, request->proxy);
    reply_header(request, MHD_HTTP_HEADER_UPGRADE, "tcp");
}
