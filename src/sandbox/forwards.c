#include "sandbox/forwards.h"

#include "agent/port.h"
#include "base/lock.h"
#include "sandbox/sandbox.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

enum { MAX_FORWARDS = 64, RETRY_MS = 100 };

struct forward {
    struct sandbox *sandbox; /* which closes its forwards before it is freed */
    int port;
    int host_port;
    int listener;
    GThread *thread;
};

struct visit {
    struct agent_conn *agent; /* or else: */
    struct sandbox *stand_in;
    int port;
    int fd;
};

static void visit_free(struct visit *visit)
{
    g_clear_pointer(&visit->agent, agent_conn_unref);
    g_clear_pointer(&visit->stand_in, sandbox_unref);
    closep(&visit->fd);
    g_free(visit);
}
DEFINE_CLEANUP(struct visit *, visit_free)

static void *serve_visit(void *data)
{
    AUTO(visit_freep) struct visit *visit = data;
    AUTO(command_clear) struct command port = { 0 };
    g_autoptr(GByteArray) first = g_byte_array_new();
    struct error ignored;

    setsockopt(visit->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if (visit->stand_in)
        visit->stand_in->tunnel->carry(visit->stand_in->tunnel, visit->stand_in, visit->port,
                                       visit->fd);
    else if (port_open(visit->agent, visit->port, -1, &port, first, &ignored) == 0)
        port_relay(&port, first, visit->fd);
    return NULL;
}

/* Until the listener is shut down. While the sandbox is paused, connections are closed at once. */
static void *accept_visits(void *data)
{
    const struct forward *forward = data;
    struct error ignored;

    for (int fd;
         (fd = accept4(forward->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno != EINVAL;) {
        struct visit *visit = g_new0(struct visit, 1);

        *visit = (struct visit){ .agent = sandbox_agent(forward->sandbox, &ignored),
                                 .port = forward->port,
                                 .fd = fd };
        if (fd >= 0 && forward->sandbox->tunnel)
            visit->stand_in = sandbox_ref(forward->sandbox);

        GThread *thread = fd >= 0 && (visit->agent || visit->stand_in)
                              ? g_thread_try_new("visit", serve_visit, visit, NULL)
                              : NULL;
        if (thread)
            g_thread_unref(thread);
        else
            visit_free(visit);
        if (fd < 0)
            g_usleep(RETRY_MS * G_TIME_SPAN_MILLISECOND);
    }
    return NULL;
}

static void forward_free(struct forward *forward)
{
    shutdown(forward->listener, SHUT_RDWR);
    if (forward->thread)
        g_thread_join(forward->thread);
    closep(&forward->listener);
    g_free(forward);
}
DEFINE_CLEANUP(struct forward *, forward_free)

static json_t *describe(const struct forward *forward)
{
    return json_pack("{s:i, s:o}", "port", forward->port, "address",
                     json_sprintf("127.0.0.1:%d", forward->host_port));
}

static int start(struct forward *forward, struct error *err)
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
    forward->thread = g_thread_try_new("forward", accept_visits, forward, NULL);
    return forward->thread ? 0 : error_sys(err, EAGAIN, "start a thread");
}

json_t *forwards_open(struct sandbox *sandbox, int port, int host_port, struct error *err)
{
    AUTO(forward_freep) struct forward *forward = g_new0(struct forward, 1);

    *forward = (struct forward){
        .sandbox = sandbox, .port = port, .host_port = host_port, .listener = -1
    };
    LOCKED(&sandbox->lock);
    for (const GList *item = sandbox->forwards.head; item; item = item->next) {
        const struct forward *other = item->data;

        if (other->port == port && (!host_port || other->host_port == host_port))
            return describe(other);
    }
    if (sandbox->removed)
        error_set(err, ERROR_NOT_FOUND, "sandbox %s was not found: %s", sandbox->id,
                  sandbox->reason);
    else if (sandbox->forwards.length == MAX_FORWARDS)
        error_set(err, ERROR_LIMIT, "a sandbox can have up to %d forwarded ports", MAX_FORWARDS);
    if (sandbox->removed || sandbox->forwards.length == MAX_FORWARDS || start(forward, err) < 0)
        return NULL;
    g_queue_push_tail(&sandbox->forwards, forward);
    return describe(TAKE(forward));
}

static struct forward *take(struct sandbox *sandbox, int port)
{
    LOCKED(&sandbox->lock);
    for (GList *item = sandbox->forwards.head; item; item = item->next) {
        struct forward *forward = item->data;

        if (!port || forward->port == port) {
            g_queue_delete_link(&sandbox->forwards, item);
            return forward;
        }
    }
    return NULL;
}

bool forwards_close(struct sandbox *sandbox, int port)
{
    bool any = false;

    for (struct forward *forward; (forward = take(sandbox, port)); any = true)
        forward_free(forward);
    return any;
}

json_t *forwards_describe(const struct sandbox *sandbox)
{
    json_t *list = json_array();

    for (const GList *item = sandbox->forwards.head; item; item = item->next)
        json_array_append_new(list, describe(item->data));
    return list;
}
