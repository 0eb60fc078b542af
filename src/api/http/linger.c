#include "api/http/linger.h"

#include "base/lock.h"
#include "base/scope.h"
#include "base/wait.h"

#include <fcntl.h>
#include <sys/socket.h>

enum {
    MAX_SOCKETS = 256,
    SILENCE_MS = 5 * 1000,
    UNTRUSTED_MS = 30 * 1000,
    BLOCK_BYTES = 64 * 1024,
};

struct lingerer {
    struct lingerers *all;
    int socket;
    int64_t deadline_ms;
};

static bool discard_more(const struct lingerer *one, char *block)
{
    struct error ignored;

    if (one->all->closing || clock_monotonic_ms() > one->deadline_ms ||
        wait_fd(wait_for_ms(SILENCE_MS), one->socket, POLLIN, &ignored) < 0)
        return false;

    ssize_t count = recv(one->socket, block, BLOCK_BYTES, MSG_DONTWAIT);
    return count > 0 || (count < 0 && errno == EAGAIN);
}

static void *discard_all(void *data)
{
    g_autofree struct lingerer *one = data;
    g_autofree char *block = g_malloc(BLOCK_BYTES);

    while (discard_more(one, block))
        continue;

    LOCKED(&one->all->lock);
    g_queue_remove(&one->all->sockets, GINT_TO_POINTER(one->socket));
    closep(&one->socket);
    g_cond_broadcast(&one->all->changed);
    return NULL;
}

void linger_begin(struct lingerers *all, int socket, bool trusted)
{
    LOCKED(&all->lock);
    /* Strangers may fill only half of the places. */
    if (all->closing || all->sockets.length >= (trusted ? MAX_SOCKETS : MAX_SOCKETS / 2))
        return;

    AUTO(closep) int copy = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    struct lingerer *one = g_new(struct lingerer, 1);
    *one = (struct lingerer){ all, copy,
                              trusted ? WAIT_FOREVER : clock_monotonic_ms() + UNTRUSTED_MS };

    GThread *thread = copy < 0 ? NULL : g_thread_try_new("linger", discard_all, one, NULL);
    if (!thread) {
        g_free(one);
        return;
    }
    g_queue_push_tail(&all->sockets, GINT_TO_POINTER(take_fd(&copy)));
    g_thread_unref(thread);
}

void linger_close(struct lingerers *all)
{
    LOCKED(&all->lock);
    all->closing = true;
    for (const GList *item = all->sockets.head; item; item = item->next)
        shutdown(GPOINTER_TO_INT(item->data), SHUT_RDWR);
    while (all->sockets.length > 0)
        g_cond_wait(&all->changed, &all->lock);
}
