#include "api/http/upgrade.h"

#include "base/byte_stream.h"
#include "base/lock.h"

#include <gnutls/gnutls.h>
#include <sys/socket.h>

static ssize_t tls_result(ssize_t count)
{
    if (count == GNUTLS_E_AGAIN || count == GNUTLS_E_INTERRUPTED)
        return 0;
    return count > 0 ? count : -1;
}

static ssize_t tls_send(const struct byte_stream *byte_stream, const void *data, size_t size)
{
    return tls_result(gnutls_record_send(byte_stream->state, data, size));
}

static ssize_t tls_receive(const struct byte_stream *byte_stream, void *data, size_t size)
{
    /* GnuTLS would send no more once it had seen the socket's end. */
    if (gnutls_record_check_pending(byte_stream->state) == 0 &&
        recv(byte_stream->fd, data, 1, MSG_PEEK | MSG_DONTWAIT) == 0)
        return -1;
    return tls_result(gnutls_record_recv(byte_stream->state, data, size));
}

struct serving {
    struct transport *transport;
    int fd;
};

static void *serve_and_end(void *data)
{
    const struct serving *serving = data;

    serving->transport->relay(serving->transport, serving->fd);
    shutdown(serving->fd, SHUT_RDWR);
    return NULL;
}

/* libmicrohttpd has a plain socket of its own to offer, but that never shows the client's end. */
static void serve_through_tls(int socket, gnutls_session_t session, struct transport *transport)
{
    g_autoptr(GByteArray) outward = g_byte_array_new();
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return;

    struct serving serving = { transport, pair[1] };
    GThread *thread = g_thread_try_new("upgraded", serve_and_end, &serving, NULL);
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

void upgrade_serve(struct transport *transport, struct MHD_UpgradeResponseHandle *handle)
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
