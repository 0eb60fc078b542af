#include "api/relay.h"

#include "api/passage.h"

enum { MAX_HOPS = 4 };

struct to_node {
    struct carrier carrier;
    struct channel *channel;
};

static struct channel *channel_of(struct carrier *carrier)
{
    return ((struct to_node *)carrier)->channel;
}

/* After any failure the other node may have replied, and if not, the read says why. */
static int send_on(struct carrier *carrier, const void *data, size_t size, struct error *err)
{
    if (channel_send(channel_of(carrier), data, size, carrier->request->socket, err) == 0)
        return 0;
    return err->kind == ERROR_CANCELLED ? -1 : 1;
}

static int receive_more(struct carrier *carrier, struct error *err)
{
    return channel_receive(channel_of(carrier), carrier->input, carrier->request->socket, err) < 0
               ? -1
               : 1;
}

static void relay(struct carrier *carrier, int fd)
{
    channel_relay(channel_of(carrier), carrier->input, fd);
}

static int explain_nonsense(struct carrier *carrier, struct error *err)
{
    (void)carrier;
    return error_set(err, ERROR_UNAVAILABLE, "another node gave no proper HTTP response");
}

static void close_channel(struct carrier *carrier, bool whole)
{
    if (whole)
        channels_put_back(&carrier->request->peer->channels, channel_of(carrier));
    else
        channel_close(channel_of(carrier));
    g_free(carrier);
}

bool relay_was_placed(const struct request *request)
{
    return request->from_node && request_header(request, LINK_PLACED_HEADER);
}

static int hops_of(const struct request *request)
{
    const char *text = request->from_node ? request_header(request, LINK_HOPS_HEADER) : NULL;

    return text ? (int)MIN(g_ascii_strtoull(text, NULL, 10), MAX_HOPS) : 0;
}

/* The other node's replies hold URLs and a domain, which have to be right for this client. */
static GString *make_head(const struct request *request, bool placed)
{
    static const char *const withheld[] = { "host", "x-api-key", "x-forwarded-proto", NULL };
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);
    GString *head = passage_head(
        request, request->guest_port ? (const char *const[]){ "x-api-key", NULL } : withheld);

    if (!request->guest_port)
        g_string_append_printf(head, "Host: %s\r\nX-Forwarded-Proto: %s\r\n",
                               request->local || !host || strpbrk(host, "\r\n") ? "localhost"
                                                                                : host,
                               request_is_secure(request) ? "https" : "http");
    g_string_append_printf(head, LINK_KEY_HEADER ": %s\r\n" LINK_HOPS_HEADER ": %d\r\n%s",
                           request->service->cluster->keys.link.hex, hops_of(request) + 1,
                           placed ? LINK_PLACED_HEADER ": true\r\n" : "");
    return head;
}

int relay_begin(struct request *request, const json_t *node, const GByteArray *body, bool placed,
                struct error *err)
{
    if (hops_of(request) == MAX_HOPS)
        return error_set(err, ERROR_UNAVAILABLE, "the sandbox is moving between nodes; try again");

    struct channel *channel =
        channels_take(&request->peer->channels, request->service->cluster, node, err);
    if (!channel)
        return -1;

    g_autoptr(GString) head = make_head(request, placed);
    struct to_node *way = g_new0(struct to_node, 1);
    *way = (struct to_node){ .carrier = { .send = send_on,
                                          .receive = receive_more,
                                          .relay = relay,
                                          .explain_nonsense = explain_nonsense,
                                          .close = close_channel },
                             .channel = channel };
    passage_open(request, &way->carrier);
    return passage_begin(request, head, body, true, err);
}

void relay_reply(struct request *request)
{
    passage_reply(request);
    request->peer->trusted |=
        request->status < MHD_HTTP_BAD_REQUEST && request_header(request, "x-access-token");
    if (request->status == MHD_HTTP_CREATED)
        request->peer->channels.bind |=
            json_get_flag(json_object_get(request->json, "ramet"), "bound");
}

int relay_finish(struct request *request, struct error *err)
{
    if (passage_await(request, err) < 0)
        return -1;
    relay_reply(request);
    return 0;
}
