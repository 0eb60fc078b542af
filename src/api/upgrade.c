#include "api/upgrade.h"

#include "base/conduit.h"
#include "base/lock.h"

#include <gnutls/gnutls.h>
#include <sys/socket.h>

static ssize_t tls_result(ssize_t count)
{
    if (count == GNUTLS_E_AGAIN || count == GNUTLS_E_INTERRUPTED)
        return 0;
    return count > 0 ? count : -1;
}

static ssize_t tls_send(const struct conduit *conduit, const void *data, size_t size)
{
    return tls_result(gnutls_record_send(conduit->state, data, size));
}

static ssize_t tls_receive(const struct conduit *conduit, void *data, size_t size)
{
    /* GnuTLS would send no more once it had seen the socket's end. */
    if (gnutls_record_check_pending(conduit->state) == 0 &&
        recv(conduit->fd, data, 1, MSG_PEEK | MSG_DONTWAIT) == 0)
        return -1;
    return tls_result(gnutls_record_recv(conduit->state, data, size));
}

struct serving {
    struct carrier *carrier;
    int fd;
};

static void *serve_and_end(void *data)
{
    const struct serving *serving = data;

    serving->carrier->relay(serving->carrier, serving->fd);
    shutdown(serving->fd, SHUT_RDWR);
    return NULL;
}

/* libmicrohttpd has a plain socket of its own to offer, but that never shows the client's end. */
static void serve_through_tls(int socket, gnutls_session_t session, struct carrier *carrier)
{
    g_autoptr(GByteArray) outward = g_byte_array_new();
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return;

    struct serving serving = { carrier, pair[1] };
    GThread *thread = g_thread_try_new("upgraded", serve_and_end, &serving, NULL);
    if (thread) {
        conduit_join((struct conduit){ socket, session, tls_send, tls_receive },
                     conduit_plain(pair[0]), outward);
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

void upgrade_serve(struct carrier *carrier, struct MHD_UpgradeResponseHandle *handle)
{
    const struct request *request = carrier->request;
    const union MHD_ConnectionInfo *tls =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    struct upgrades *upgrades = request->upgrades;

    if (enlist(upgrades, request->socket)) {
        if (tls)
            serve_through_tls(request->socket, tls->tls_session, carrier);
        else
            carrier->relay(carrier, request->socket);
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
