#include "cluster/peer_conn.h"

#include "base/byte_stream.h"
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

struct peer_conn {
    const struct keys *keys; /* whose key pair the other node has shown */
    char *node;
    char *address;
    CURL *curl;
    int fd;
    int64_t used_ms;
};

void peer_conn_close(struct peer_conn *peer)
{
    curl_easy_cleanup(peer->curl);
    g_free(peer->node);
    g_free(peer->address);
    g_free(peer);
}

static int unreachable(const struct peer_conn *peer, const char *why, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "node %s at %s does not answer: %s", peer->node,
                     peer->address, why);
}

static CURLcode connect_under(struct peer_conn *peer, const struct keys *keys)
{
    g_autofree char *url = g_strconcat("https://", peer->address, NULL);
    CURL *curl = curl_easy_init();

    curl_easy_cleanup(peer->curl);
    peer->curl = curl;
    peer->keys = keys;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, (long)PROBE_S);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, (long)PROBE_S);

    /* The pinned public key is checked whatever these say, and replaces authorities and names. */
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    curl_easy_setopt(curl, CURLOPT_CAINFO, NULL);
    curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    CURLcode result = curl_easy_setopt(curl, CURLOPT_PINNEDPUBLICKEY, keys->pin);

    return result == CURLE_OK ? curl_easy_perform(curl) : result;
}

struct peer_conn *peer_conn_open(const struct cluster *cluster, const struct node *node,
                                 struct error *err)
{
    AUTO(peer_conn_closep) struct peer_conn *peer = g_new0(struct peer_conn, 1);
    const struct peer_keys keys = keyring_peer_keys(cluster->keyring);

    peer->node = g_strdup(node->name);
    peer->address = g_strdup(node->address);

    CURLcode result = connect_under(peer, keys.each[0]);
    for (size_t i = 1; i < COUNT_OF(keys.each) && result == CURLE_SSL_PINNEDPUBKEYNOTMATCH; i++)
        if (keys.each[i])
            result = connect_under(peer, keys.each[i]);
    /* The other node may have gone over to the new key between the first two tries. */
    if (result == CURLE_SSL_PINNEDPUBKEYNOTMATCH && keys.each[1])
        result = connect_under(peer, keys.each[0]);
    if (result != CURLE_OK) {
        unreachable(peer,
                    result == CURLE_SSL_PINNEDPUBKEYNOTMATCH
                        ? "what listens there lacks the cluster key"
                        : curl_easy_strerror(result),
                    err);
        return NULL;
    }
    curl_easy_getinfo(peer->curl, CURLINFO_ACTIVESOCKET, &peer->fd);
    setsockopt(peer->fd, IPPROTO_TCP, TCP_KEEPCNT,
               &(int){ BYTE_STREAM_SILENCE_MS / 1000 / PROBE_S }, sizeof(int));
    return TAKE(peer);
}

const char *peer_conn_secret(const struct peer_conn *peer)
{
    return peer->keys->peer.hex;
}

bool peer_conn_is_idle(struct peer_conn *peer)
{
    size_t count;
    char byte;

    return curl_easy_recv(peer->curl, &byte, 1, &count) == CURLE_AGAIN;
}

static ssize_t try_send(const struct byte_stream *stream, const void *data, size_t size)
{
    size_t count = 0;
    CURLcode result = curl_easy_send(stream->state, data, size, &count);

    return result == CURLE_OK || result == CURLE_AGAIN ? (ssize_t)count : -1;
}

static ssize_t try_receive(const struct byte_stream *stream, void *data, size_t size)
{
    size_t count = 0;
    CURLcode result = curl_easy_recv(stream->state, data, size, &count);

    return count > 0 || result == CURLE_AGAIN ? (ssize_t)count : -1;
}

static struct byte_stream byte_stream_of(const struct peer_conn *peer)
{
    return (struct byte_stream){ peer->fd, peer->curl, try_send, try_receive };
}

static int await(const struct peer_conn *peer, short events, int hangup_fd, struct error *err)
{
    for (struct byte_stream stream = byte_stream_of(peer);;) {
        struct wait wait = wait_for_ms(1000);

        wait.hangup_fd = hangup_fd;
        if (wait_fd(wait, peer->fd, events, err) == 0)
            return 0;
        if (err->kind != ERROR_TIMEOUT)
            return -1;
        if (byte_stream_has_fallen_silent(&stream))
            return unreachable(peer, "it has fallen silent", err);
    }
}

int peer_conn_send(struct peer_conn *peer, const void *data, size_t size, int hangup_fd,
                   struct error *err)
{
    struct byte_stream stream = byte_stream_of(peer);

    for (size_t sent = 0; sent < size;) {
        ssize_t count = try_send(&stream, (const char *)data + sent, size - sent);

        if (count < 0)
            return unreachable(peer, "it closed the connection", err);
        if (count == 0 && await(peer, POLLOUT, hangup_fd, err) < 0)
            return -1;
        sent += (size_t)count;
    }
    return 0;
}

int peer_conn_receive(struct peer_conn *peer, GByteArray *out, int hangup_fd, struct error *err)
{
    struct byte_stream stream = byte_stream_of(peer);

    for (ssize_t count; (count = byte_stream_read(&stream, out)) <= 0;) {
        if (count < 0)
            return unreachable(peer, "the connection has ended", err);
        if (await(peer, POLLIN, hangup_fd, err) < 0)
            return -1;
    }
    return 0;
}

void peer_conn_relay(struct peer_conn *peer, GByteArray *first, int fd)
{
    byte_stream_join(byte_stream_plain(fd), byte_stream_of(peer), first);
}

/* Sends a request, and reads its reply's head. What follows the head is left in `input`. */
static int exchange(struct peer_conn *peer, const char *path, const char *headers,
                    const json_t *body, struct http_head *head, GByteArray *input, int hangup_fd,
                    struct error *err)
{
    g_autofree char *text = body ? json_encode(body, JSON_COMPACT) : g_strdup("");
    g_autofree char *request = g_strdup_printf(
        "%s %s HTTP/1.1\r\nHost: localhost\r\n" PEER_KEY_HEADER ": %s\r\n" PEER_PLACED_HEADER
        ": true\r\n%sContent-Length: %zu\r\n\r\n%s",
        body ? "POST" : "GET", path, peer_conn_secret(peer), headers, strlen(text), text);
    ssize_t size;

    if (peer_conn_send(peer, request, strlen(request), hangup_fd, err) < 0)
        return -1;
    while ((size = http_parse_head(input->data, input->len, head)) == 0)
        if (peer_conn_receive(peer, input, hangup_fd, err) < 0)
            return -1;
    if (size < 0)
        return unreachable(peer, "its reply is malformed", err);
    g_byte_array_remove_range(input, 0, (guint)size);
    return 0;
}

int peer_conn_upgrade(struct peer_conn *peer, const char *path, GByteArray *first,
                      struct error *err)
{
    AUTO(http_head_clear) struct http_head head = { 0 };

    if (exchange(peer, path, "Connection: Upgrade\r\nUpgrade: tcp\r\n", NULL, &head, first, -1,
                 err) < 0)
        return -1;
    return strcmp(head.words[1], "101") == 0 ? 0 : unreachable(peer, "it refused the stream", err);
}

static int read_content(struct peer_conn *peer, const struct http_head *head, GByteArray *content,
                        int hangup_fd, struct error *err)
{
    struct http_body body;

    if (!http_body_begin(&body, head, false) || body.state > BODY_COUNTED ||
        body.left > REPLY_MAX_BYTES)
        return unreachable(peer, "its reply is malformed", err);
    while (content->len < body.left)
        if (peer_conn_receive(peer, content, hangup_fd, err) < 0)
            return -1;
    return head->words[1][0] == '2';
}

json_t *peer_conn_call(struct peer_conn *peer, const char *path, const json_t *body, int hangup_fd,
                       struct error *err)
{
    AUTO(http_head_clear) struct http_head head = { 0 };
    g_autoptr(GByteArray) content = g_byte_array_new();
    int succeeded = exchange(peer, path, "", body, &head, content, hangup_fd, err) < 0
                        ? -1
                        : read_content(peer, &head, content, hangup_fd, err);
    AUTO_JSON *reply = succeeded < 0 ? NULL : json_decode_object(content->data, content->len, err);

    if (!reply || succeeded)
        return TAKE(reply);
    error_set(err, error_kind_parse(json_get_text(reply, "error_code")), "node %s: %s", peer->node,
              json_get_text(reply, "message"));
    return NULL;
}

struct peer_conn *peer_conn_take(struct cluster_session *session, const struct node *node,
                                 struct error *err)
{
    for (GList *item = session->idle.head; item; item = item->next) {
        struct peer_conn *peer = item->data;

        /* A connection under an old key stays open, since ephemeral sandboxes may end with it. */
        if (g_strcmp0(peer->address, node->address) != 0 ||
            peer->keys != keyring_identity(session->cluster->keyring)->current)
            continue;
        g_queue_delete_link(&session->idle, item);
        if (peer_conn_is_idle(peer) &&
            (session->has_ephemeral || clock_monotonic_ms() - peer->used_ms < IDLE_LIFE_MS))
            return peer;
        peer_conn_close(peer);
        break;
    }
    return peer_conn_open(session->cluster, node, err);
}

void peer_conn_put_back(struct cluster_session *session, struct peer_conn *peer)
{
    peer->used_ms = clock_monotonic_ms();
    g_queue_push_head(&session->idle, peer);
    if (session->idle.length > MAX_IDLE && !session->has_ephemeral)
        peer_conn_close(g_queue_pop_tail(&session->idle));
}

struct cluster_session *cluster_session_new(struct cluster *cluster)
{
    struct cluster_session *session = g_new0(struct cluster_session, 1);

    session->cluster = cluster;
    return session;
}

void cluster_session_free(struct cluster_session *session)
{
    while (session->idle.length > 0)
        peer_conn_close(g_queue_pop_head(&session->idle));
    g_free(session);
}

bool cluster_session_has_ephemeral(const struct cluster_session *session)
{
    return session->has_ephemeral;
}
