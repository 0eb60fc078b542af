#include "cluster/channel.h"

#include "base/curl.h"
#include "net/http.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

enum {
    CONNECT_TIMEOUT_MS = 5000,
    SILENCE_MS = 10 * 1000, /* of the other host's kernel, and not of its daemon */
    PROBE_S = 3,
    BLOCK_BYTES = 64 * 1024,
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
    setsockopt(channel->fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){ SILENCE_MS / 1000 / PROBE_S },
               sizeof(int));
    return TAKE(channel);
}

bool channel_is_idle(struct channel *channel)
{
    size_t count;
    char byte;

    return curl_easy_recv(channel->curl, &byte, 1, &count) == CURLE_AGAIN;
}

/* Keepalives cover only a connection with nothing in flight, and TCP would retry for minutes. */
static bool has_fallen_silent(const struct channel *channel)
{
    struct tcp_info info;

    return getsockopt(channel->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) ==
               0 &&
           (info.tcpi_retransmits > 0 || info.tcpi_probes > 1) &&
           info.tcpi_last_ack_recv > SILENCE_MS;
}

/* The first of `fds` is the channel's. */
static int await(const struct channel *channel, struct pollfd *fds, int count, int hangup_fd,
                 struct error *err)
{
    for (;;) {
        struct wait wait = wait_for_ms(1000);

        wait.hangup_fd = hangup_fd;
        if (wait_poll(wait, fds, count, err) == 0)
            return 0;
        if (err->kind != ERROR_TIMEOUT)
            return -1;
        if (has_fallen_silent(channel))
            return unreachable(channel, "it has fallen silent", err);
    }
}

/* These two return the bytes moved, 0 if they would block, or -1 at the end. */
static ssize_t try_send(struct channel *channel, const void *data, size_t size)
{
    size_t count = 0;
    CURLcode result = curl_easy_send(channel->curl, data, size, &count);

    return result == CURLE_OK || result == CURLE_AGAIN ? (ssize_t)count : -1;
}

static ssize_t try_receive(struct channel *channel, GByteArray *out)
{
    guint had = out->len;
    size_t count = 0;

    g_byte_array_set_size(out, had + BLOCK_BYTES);
    CURLcode result = curl_easy_recv(channel->curl, out->data + had, BLOCK_BYTES, &count);
    g_byte_array_set_size(out, had + (guint)count);
    return count > 0 || result == CURLE_AGAIN ? (ssize_t)count : -1;
}

int channel_send(struct channel *channel, const void *data, size_t size, int hangup_fd,
                 struct error *err)
{
    for (size_t sent = 0; sent < size;) {
        ssize_t count = try_send(channel, (const char *)data + sent, size - sent);

        if (count < 0)
            return unreachable(channel, "it closed the connection", err);
        if (count == 0 && await(channel, &(struct pollfd){ .fd = channel->fd, .events = POLLOUT },
                                1, hangup_fd, err) < 0)
            return -1;
        sent += (size_t)count;
    }
    return 0;
}

int channel_receive(struct channel *channel, GByteArray *out, int hangup_fd, struct error *err)
{
    for (ssize_t count; (count = try_receive(channel, out)) <= 0;) {
        if (count < 0)
            return unreachable(channel, "the connection has ended", err);
        if (await(channel, &(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, hangup_fd,
                  err) < 0)
            return -1;
    }
    return 0;
}

static ssize_t plain_result(ssize_t count)
{
    if (count < 0 && errno == EAGAIN)
        return 0;
    return count > 0 ? count : -1;
}

/* Each of the next two makes one step in its direction, and returns as try_send does. */
static ssize_t step_outward(struct channel *channel, GByteArray *pending, int fd)
{
    if (pending->len == 0)
        return try_receive(channel, pending);

    ssize_t count =
        plain_result(send(fd, pending->data, pending->len, MSG_DONTWAIT | MSG_NOSIGNAL));
    g_byte_array_remove_range(pending, 0, (guint)MAX(count, 0));
    return count;
}

static ssize_t step_inward(struct channel *channel, GByteArray *pending, int fd)
{
    ssize_t count;

    if (pending->len > 0) {
        count = try_send(channel, pending->data, pending->len);
        g_byte_array_remove_range(pending, 0, (guint)MAX(count, 0));
    } else {
        g_byte_array_set_size(pending, BLOCK_BYTES);
        count = plain_result(recv(fd, pending->data, BLOCK_BYTES, MSG_DONTWAIT));
        g_byte_array_set_size(pending, (guint)MAX(count, 0));
    }
    return count;
}

void channel_relay(struct channel *channel, GByteArray *first, int fd)
{
    g_autoptr(GByteArray) inward = g_byte_array_new();
    struct error ignored;

    for (;;) {
        ssize_t out = step_outward(channel, first, fd);
        ssize_t in = step_inward(channel, inward, fd);
        struct pollfd fds[] = {
            { .fd = channel->fd,
              .events = (short)((first->len ? 0 : POLLIN) | (inward->len ? POLLOUT : 0)) },
            { .fd = fd,
              .events = (short)((inward->len ? 0 : POLLIN) | (first->len ? POLLOUT : 0)) },
        };

        if (out < 0 || in < 0)
            return;
        if (out == 0 && in == 0 &&
            (await(channel, fds, COUNT_OF(fds), -1, &ignored) < 0 || (fds[0].revents & POLLERR) ||
             (fds[1].revents & POLLERR) || (inward->len && (fds[1].revents & POLLHUP))))
            return;
    }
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
