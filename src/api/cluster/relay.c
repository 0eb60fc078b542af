#include "api/cluster/relay.h"

#include "api/http/proxy.h"
#include "cluster/peer_conn.h"

enum { MAX_HOPS = 4 };

struct peer_transport {
    struct transport transport;
    struct peer_conn *peer_conn;
};

static struct peer_conn *peer_conn_of(struct transport *transport)
{
    return ((struct peer_transport *)transport)->peer_conn;
}

/* A send may fail because the other node has replied already. If not, the next read says why. */
static int send_on(struct transport *transport, const void *data, size_t size, struct error *err)
{
    if (peer_conn_send(peer_conn_of(transport), data, size, transport->request->socket, err) == 0)
        return 0;
    return err->kind == ERROR_CANCELLED ? -1 : 1;
}

static int receive_more(struct transport *transport, struct error *err)
{
    return peer_conn_receive(peer_conn_of(transport), transport->input, transport->request->socket,
                             err) < 0
               ? -1
               : 1;
}

static void relay(struct transport *transport, int fd)
{
    peer_conn_relay(peer_conn_of(transport), transport->input, fd);
}

static int explain_bad_reply(struct transport *transport, struct error *err)
{
    (void)transport;
    return error_set(err, ERROR_UNAVAILABLE, "another node gave no proper HTTP response");
}

static void close_peer(struct transport *transport, bool whole)
{
    if (whole)
        peer_conn_put_back(transport->request->client_conn->session, peer_conn_of(transport));
    else
        peer_conn_close(peer_conn_of(transport));
    g_free(transport);
}

bool relay_was_placed(const struct request *request)
{
    return request->from_node && request_header(request, PEER_PLACED_HEADER);
}

static int hops_of(const struct request *request)
{
    const char *text = request->from_node ? request_header(request, PEER_HOPS_HEADER) : NULL;

    return text ? (int)MIN(g_ascii_strtoull(text, NULL, 10), MAX_HOPS) : 0;
}

/* The other node's replies contain URLs and a domain, which have to be right for this client. */
static GString *make_head(const struct request *request, const struct peer_conn *peer, bool placed)
{
    static const char *const withheld[] = { "host", "x-api-key", "x-forwarded-proto", NULL };
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);
    GString *head = proxy_head(
        request, request->guest_port ? (const char *const[]){ "x-api-key", NULL } : withheld);

    if (!request->guest_port)
        g_string_append_printf(head, "Host: %s\r\nX-Forwarded-Proto: %s\r\n",
                               request->local || !host || strpbrk(host, "\r\n") ? "localhost"
                                                                                : host,
                               request_is_secure(request) ? "https" : "http");
    g_string_append_printf(head, PEER_KEY_HEADER ": %s\r\n" PEER_HOPS_HEADER ": %d\r\n%s",
                           peer_conn_secret(peer), hops_of(request) + 1,
                           placed ? PEER_PLACED_HEADER ": true\r\n" : "");
    return head;
}

int relay_begin(struct request *request, const struct node *node, const GByteArray *body,
                bool placed, struct error *err)
{
    if (hops_of(request) == MAX_HOPS)
        return error_set(err, ERROR_UNAVAILABLE, "the sandbox is moving between nodes; try again");

    struct peer_conn *peer_conn = peer_conn_take(request->client_conn->session, node, err);
    if (!peer_conn)
        return -1;

    g_autoptr(GString) head = make_head(request, peer_conn, placed);
    struct peer_transport *peer = g_new0(struct peer_transport, 1);
    *peer = (struct peer_transport){ .transport = { .send = send_on,
                                                    .receive = receive_more,
                                                    .relay = relay,
                                                    .explain_bad_reply = explain_bad_reply,
                                                    .close = close_peer },
                                     .peer_conn = peer_conn };
    proxy_open(request, &peer->transport);
    return proxy_begin(request, head, body, true, err);
}

void relay_reply(struct request *request)
{
    proxy_reply(request);
    request->client_conn->trusted |=
        request->status < MHD_HTTP_BAD_REQUEST && request_header(request, "x-access-token");
    if (request->status == MHD_HTTP_CREATED)
        request->client_conn->session->has_ephemeral |=
            json_get_flag(json_object_get(request->json, "ramet"), "bound");
}

int relay_finish(struct request *request, struct error *err)
{
    if (proxy_await(request, err) < 0)
        return -1;
    relay_reply(request);
    return 0;
}
