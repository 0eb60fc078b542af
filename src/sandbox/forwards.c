#include "sandbox/forwards.h"

#include "base/lock.h"
#include "base/socket.h"
#include "base/text.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

enum { MAX_FORWARDS = 64, RETRY_MS = 100 };

struct forwards {
    const struct forward_ops *ops;
    void *owner;

    GMutex lock; /* for all below */
    GQueue list;
    bool ended;
};

struct forward {
    struct forwards *forwards;
    int port;
    int host_port;
    char *path; /* of a Unix socket, or NULL for a port */
    int listener;
    GThread *thread;
};

struct connection {
    const struct forward_ops *ops;
    void *target;
    int port;
    int fd;
};

static void connection_free(struct connection *connection)
{
    if (connection->target)
        connection->ops->close(connection->target);
    closep(&connection->fd);
    g_free(connection);
}

static void *serve_connection(void *data)
{
    struct connection *connection = data;

    setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    connection->ops->relay(connection->target, connection->port, connection->fd);
    connection_free(connection);
    return NULL;
}

/* Under the lock, since a listener that another thread is closing may accept after forwards_end. */
static void *open_target(struct forwards *forwards)
{
    LOCKED(&forwards->lock);

    return forwards->ended ? NULL : forwards->ops->open(forwards->owner);
}

/* Runs until the listener is shut down. */
static void *accept_connections(void *data)
{
    const struct forward *forward = data;
    struct forwards *forwards = forward->forwards;

    for (int fd;
         (fd = accept4(forward->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno != EINVAL;) {
        if (fd < 0) {
            g_usleep(RETRY_MS * G_TIME_SPAN_MILLISECOND);
            continue;
        }

        struct connection *connection = g_new0(struct connection, 1);
        *connection = (struct connection){
            .ops = forwards->ops, .target = open_target(forwards), .port = forward->port, .fd = fd
        };

        GThread *thread = connection->target
                              ? g_thread_try_new("forwarded", serve_connection, connection, NULL)
                              : NULL;
        if (thread)
            g_thread_unref(thread);
        else
            connection_free(connection);
    }
    return NULL;
}

static void forward_free(struct forward *forward)
{
    shutdown(forward->listener, SHUT_RDWR);
    if (forward->thread)
        g_thread_join(forward->thread);
    if (forward->path && forward->listener >= 0)
        unlink(forward->path);
    closep(&forward->listener);
    g_free(forward->path);
    g_free(forward);
}
DEFINE_CLEANUP(struct forward *, forward_free)

static json_t *describe(const struct forward *forward)
{
    if (forward->path)
        return json_pack("{s:o}", "address", json_sprintf("unix://%s", forward->path));
    return json_pack("{s:i, s:o}", "port", forward->port, "address",
                     json_sprintf("127.0.0.1:%d", forward->host_port));
}

static int listen_on_path(struct forward *forward, struct error *err)
{
    if (socket_check_path(forward->path, err) < 0)
        return error_wrap(err, "RAMET_HOME is too deep for a socket that Docker's clients can use");
    if ((forward->listener = socket_listen(AT_FDCWD, forward->path, err)) < 0)
        return -1;
    return fcntl(forward->listener, F_SETFL, 0) < 0 ? error_sys(err, errno, "listen") : 0;
}

static int listen_on_port(struct forward *forward, struct error *err)
{
    struct sockaddr_in address = { .sin_family = AF_INET,
                                   .sin_port = htons((uint16_t)forward->host_port),
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

    forward->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (forward->listener < 0 ||
        setsockopt(forward->listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(forward->listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(forward->listener, SOMAXCONN) < 0 ||
        getsockname(forward->listener, (struct sockaddr *)&address,
                    &(socklen_t){ sizeof(address) }) < 0) {
        error_sys(err, errno, "listen on 127.0.0.1:%d", forward->host_port);
        return error_as(err, ERROR_CONFLICT);
    }
    forward->host_port = ntohs(address.sin_port);
    return 0;
}

static int start(struct forward *forward, struct error *err)
{
    if ((forward->path ? listen_on_path : listen_on_port)(forward, err) < 0)
        return -1;
    forward->thread = g_thread_try_new("forward", accept_connections, forward, NULL);
    return forward->thread ? 0 : error_sys(err, EAGAIN, "start a thread");
}

static json_t *open_forward(struct forwards *forwards, int port, int host_port, const char *path,
                            struct error *err)
{
    AUTO(forward_freep) struct forward *forward = g_new0(struct forward, 1);

    *forward = (struct forward){ .forwards = forwards,
                                 .port = port,
                                 .host_port = host_port,
                                 .path = g_strdup(path),
                                 .listener = -1 };

    LOCKED(&forwards->lock);
    for (const GList *item = forwards->list.head; item; item = item->next) {
        const struct forward *other = item->data;

        if (other->port == port && (!host_port || other->host_port == host_port))
            return describe(other);
    }
    if (forwards->ended) {
        error_set(err, ERROR_NOT_FOUND, "the sandbox was not found: it was removed");
        return NULL;
    }
    if (forwards->list.length == MAX_FORWARDS) {
        error_set(err, ERROR_LIMIT, "a sandbox can have up to %d forwarded ports", MAX_FORWARDS);
        return NULL;
    }
    if (start(forward, err) < 0)
        return NULL;
    g_queue_push_tail(&forwards->list, forward);
    return describe(TAKE(forward));
}

json_t *forwards_open(struct forwards *forwards, int port, int host_port, struct error *err)
{
    return open_forward(forwards, port, host_port, NULL, err);
}

json_t *forwards_open_engine(struct forwards *forwards, const char *folder, struct error *err)
{
    g_autofree char *name = text_random_hex(4);
    g_autofree char *path = g_strdup_printf("%s/%s.sock", folder, name);

    if (!g_utf8_validate(path, -1, NULL)) {
        error_set(err, ERROR_INVALID, "the path of RAMET_HOME is not UTF-8");
        return NULL;
    }
    return open_forward(forwards, PORT_ENGINE, 0, path, err);
}

/* Takes a forward to `port` out of the list. Port 0 matches every forward. */
static struct forward *take(struct forwards *forwards, int port)
{
    LOCKED(&forwards->lock);

    for (GList *item = forwards->list.head; item; item = item->next) {
        struct forward *forward = item->data;

        if (!port || forward->port == port) {
            g_queue_delete_link(&forwards->list, item);
            return forward;
        }
    }
    return NULL;
}

bool forwards_close(struct forwards *forwards, int port)
{
    bool any = false;

    for (struct forward *forward; (forward = take(forwards, port)); any = true)
        forward_free(forward);
    return any;
}

bool forwards_lead_to(struct forwards *forwards, int64_t port)
{
    LOCKED(&forwards->lock);

    for (const GList *item = forwards->list.head; item; item = item->next)
        if (((const struct forward *)item->data)->port == port)
            return true;
    return false;
}

json_t *forwards_describe(struct forwards *forwards)
{
    LOCKED(&forwards->lock);
    json_t *list = json_array();

    for (const GList *item = forwards->list.head; item; item = item->next)
        if (!((const struct forward *)item->data)->path)
            json_array_append_new(list, describe(item->data));
    return list;
}

struct forwards *forwards_new(const struct forward_ops *ops, void *owner)
{
    struct forwards *forwards = g_atomic_rc_box_new0(struct forwards);

    forwards->ops = ops;
    forwards->owner = owner;
    g_mutex_init(&forwards->lock);
    return forwards;
}

struct forwards *forwards_ref(struct forwards *forwards)
{
    return g_atomic_rc_box_acquire(forwards);
}

static void clear(void *data)
{
    struct forwards *forwards = data;

    g_mutex_clear(&forwards->lock);
}

void forwards_unref(struct forwards *forwards)
{
    g_atomic_rc_box_release_full(forwards, clear);
}

void forwards_end(struct forwards *forwards)
{
    g_mutex_lock(&forwards->lock);
    forwards->ended = true;
    g_mutex_unlock(&forwards->lock);
    forwards_close(forwards, 0);
}
