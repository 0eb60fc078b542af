#include "cluster/channel.h"

#include "base/conduit.h"
#include "base/curl.h"
#include "net/http.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

enum {
    CONNECT_TIMEOUT_MS = 5000,
    PROBE_S = 3,
    REPLY_MAX_BYTES = 64 * 1024 * 1024,
    MAX_IDLE = 16,
    IDLE_LIFE_MS = 300 * 1000, /* less than the other side waits */
};

struct channel {
    const struct cluster *cluster;
    char *node;
    char *address;
    CURL *curl;
    int fd;
    int64_t used_ms;
};

void channel_close(struct channel *channel)
{
    curl_easy_cleanup(channel->curl);
    g_free(channel->node);
    g_free(channel->address);
    g_free(channel);
}

static int unreachable(const struct channel *channel, const char *why, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "node %s at %s does not answer: %s", channel->node,
                     channel->address, why);
}

struct channel *channel_open(const struct cluster *cluster, const json_t *node, struct error *err)
{
    AUTO(channel_closep) struct channel *channel = g_new0(struct channel, 1);
    g_autofree char *url = g_strconcat("https://", json_get_text(node, "address"), NULL);
    CURL *curl = curl_easy_init();

    *channel = (struct channel){ .cluster = cluster,
                                 .node = g_strdup(json_get_text(node, "name")),
                                 .address = g_strdup(json_get_text(node, "address")),
                                 .curl = curl };
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, (long)PROBE_S);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, (long)PROBE_S);

    /* The pin is checked whatever these say, and it stands in for authorities and names. */
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    curl_easy_setopt(curl, CURLOPT_CAINFO, NULL);
    curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    CURLcode result = curl_easy_setopt(curl, CURLOPT_PINNEDPUBLICKEY, cluster->keys.pin);

    if (result == CURLE_OK)
        result = curl_easy_perform(curl);
    if (result != CURLE_OK) {
        unreachable(channel,
                    result == CURLE_SSL_PINNEDPUBKEYNOTMATCH
                        ? "what listens there lacks the cluster key"
                        : curl_easy_strerror(result),
                    err);
        return NULL;
    }
    curl_easy_getinfo(curl, CURLINFO_ACTIVESOCKET, &channel->fd);
    setsockopt(channel->fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){ CONDUIT_SILENCE_MS / 1000 / PROBE_S },
               sizeof(int));
    return TAKE(channel);
}

bool channel_is_idle(struct channel *channel)
{
    size_t count;
    char byte;

    return curl_easy_recv(channel->curl, &byte, 1, &count) == CURLE_AGAIN;
}

static ssize_t try_send(const struct conduit *conduit, const void *data, size_t size)
{
    size_t count = 0;
    CURLcode result = curl_easy_send(conduit->state, data, size, &count);

    return result == CURLE_OK || result == CURLE_AGAIN ? (ssize_t)count : -1;
}

static ssize_t try_receive(const struct conduit *conduit, void *data, size_t size)
{
    size_t count = 0;
    CURLcode result = curl_easy_recv(conduit->state, data, size, &count);

    return count > 0 || result == CURLE_AGAIN ? (ssize_t)count : -1;
}

static struct conduit conduit_of(const struct channel *channel)
{
    return (struct conduit){ channel->fd, channel->curl, try_send, try_receive };
}

static int await(const struct channel *channel, short events, int hangup_fd, struct error *err)
{
    for (struct conduit conduit = conduit_of(channel);;) {
        struct wait wait = wait_for_ms(1000);

        wait.hangup_fd = hangup_fd;
        if (wait_fd(wait, channel->fd, events, err) == 0)
            return 0;
        if (err->kind != ERROR_TIMEOUT)
            return -1;
        if (conduit_has_fallen_silent(&conduit))
            return unreachable(channel, "it has fallen silent", err);
    }
}

int channel_send(struct channel *channel, const void *data, size_t size, int hangup_fd,
                 struct error *err)
{
    struct conduit conduit = conduit_of(channel);

    for (size_t sent = 0; sent < size;) {
        ssize_t count = try_send(&conduit, (const char *)data + sent, size - sent);

        if (count < 0)
            return unreachable(channel, "it closed the connection", err);
        if (count == 0 && await(channel, POLLOUT, hangup_fd, err) < 0)
            return -1;
        sent += (size_t)count;
    }
    return 0;
}

int channel_receive(struct channel *channel, GByteArray *out, int hangup_fd, struct error *err)
{
    struct conduit conduit = conduit_of(channel);

    for (ssize_t count; (count = conduit_read(&conduit, out)) <= 0;) {
        if (count < 0)
            return unreachable(channel, "the connection has ended", err);
        if (await(channel, POLLIN, hangup_fd, err) < 0)
            return -1;
    }
    return 0;
}

void channel_relay(struct channel *channel, GByteArray *first, int fd)
{
    conduit_join(conduit_plain(fd), conduit_of(channel), first);
}

/* Sends a request, and reads its reply's head. What follows that is left in `input`. */
static int exchange(struct channel *channel, const char *path, const char *headers,
                    const json_t *body, struct http_head *head, GByteArray *input, int hangup_fd,
                    struct error *err)
{
    g_autofree char *text = body ? json_encode(body, JSON_COMPACT) : g_strdup("");
    g_autofree char *request = g_strdup_printf(
        "%s %s HTTP/1.1\r\nHost: localhost\r\n" LINK_KEY_HEADER ": %s\r\n" LINK_PLACED_HEADER
        ": true\r\n%sContent-Length: %zu\r\n\r\n%s",
        body ? "POST" : "GET", path, channel->cluster->keys.link.hex, headers, strlen(text), text);
    ssize_t size;

    if (channel_send(channel, request, strlen(request), hangup_fd, err) < 0)
        return -1;
    while ((size = http_parse_head(input->data, input->len, head)) == 0)
        if (channel_receive(channel, input, hangup_fd, err) < 0)
            return -1;
    if (size < 0)
        return unreachable(channel, "its reply is malformed", err);
    g_byte_array_remove_range(input, 0, (guint)size);
    return 0;
}

int channel_upgrade(struct channel *channel, const char *path, GByteArray *first, struct error *err)
{
    AUTO(http_head_clear) struct http_head head = { 0 };

    if (exchange(channel, path, "Connection: Upgrade\r\nUpgrade: tcp\r\n", NULL, &head, first, -1,
                 err) < 0)
        return -1;
    return strcmp(head.words[1], "101") == 0 ? 0
                                             : unreachable(channel, "it refused the stream", err);
}

static int read_content(struct channel *channel, const struct http_head *head, GByteArray *content,
                        int hangup_fd, struct error *err)
{
    struct http_body body;

    if (!http_body_begin(&body, head, false) || body.state > BODY_COUNTED ||
        body.left > REPLY_MAX_BYTES)
        return unreachable(channel, "its reply is malformed", err);
    while (content->len < body.left)
        if (channel_receive(channel, content, hangup_fd, err) < 0)
            return -1;
    return head->words[1][0] == '2';
}

json_t *channel_call(struct channel *channel, const char *path, const json_t *body, int hangup_fd,
                     struct error *err)
{
    AUTO(http_head_clear) struct http_head head = { 0 };
    g_autoptr(GByteArray) content = g_byte_array_new();
    int succeeded = exchange(channel, path, "", body, &head, content, hangup_fd, err) < 0
                        ? -1
                        : read_content(channel, &head, content, hangup_fd, err);
    AUTO_JSON *reply = succeeded < 0 ? NULL : json_decode_object(content->data, content->len, err);

    if (!reply || succeeded)
        return TAKE(reply);
    error_set(err, error_kind_parse(json_get_text(reply, "error_code")), "node %s: %s",
              channel->node, json_get_text(reply, "message"));
    return NULL;
}

struct channel *channels_take(struct channels *channels, const struct cluster *cluster,
                              const json_t *node, struct error *err)
{
    for (GList *item = channels->idle.head; item; item = item->next) {
        struct channel *channel = item->data;

        if (g_strcmp0(channel->address, json_get_text(node, "address")) != 0)
            continue;
        g_queue_delete_link(&channels->idle, item);
        if (channel_is_idle(channel) &&
            (channels->bind || clock_monotonic_ms() - channel->used_ms < IDLE_LIFE_MS))
            return channel;
        channel_close(channel);
        break;
    }
    return channel_open(cluster, node, err);
}

void channels_put_back(struct channels *channels, struct channel *channel)
{
    channel->used_ms = clock_monotonic_ms();
    g_queue_push_head(&channels->idle, channel);
    if (channels->idle.length > MAX_IDLE && !channels->bind)
        channel_close(g_queue_pop_tail(&channels->idle));
}

void channels_clear(struct channels *channels)
{
    while (channels->idle.length > 0)
        channel_close(g_queue_pop_head(&channels->idle));
}
