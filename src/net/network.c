#include "net/flow.h"

#include "base/lock.h"
#include "base/socket.h"
#include "net/upstream.h"
#include "proto/protocol.h"

#include <sys/socket.h>

enum { MAX_FLOWS = 512, MAX_BROKERS = 32 };

int network_check(const struct config_network *settings, json_t *document, struct error *err)
{
    AUTO(policy_unrefp) struct policy *policy = policy_new(document, err);
    json_t *brokers = NULL;

    if (!policy || json_field_texts(document, "brokers", &brokers, err) < 0)
        return -1;
    if (json_array_size(brokers) > MAX_BROKERS)
        return error_set(err, ERROR_INVALID, "a sandbox can have up to %d brokers", MAX_BROKERS);
    for (size_t i = 0; i < json_array_size(brokers); i++) {
        const char *name = json_string_value(json_array_get(brokers, i));

        if (!config_broker(settings, name))
            return error_set(err, ERROR_INVALID,
                             "config.ini has no [broker %.100s]; after adding one, run 'ramet "
                             "shutdown' so that it is read",
                             name);
    }
    return 0;
}

struct network *network_new(struct config_network *settings, json_t *document, json_t *identity,
                            struct network *parent, struct error *err)
{
    AUTO(network_unrefp) struct network *network = g_atomic_rc_box_new0(struct network);

    g_mutex_init(&network->lock);
    network->settings = config_network_ref(settings);
    network->identity = identity;
    network->record = record_new();
    network->names = names_new(parent ? parent->names : NULL);
    network->policy = policy_new(document, err);
    return network->policy ? TAKE(network) : NULL;
}

struct network *network_ref(struct network *network)
{
    return g_atomic_rc_box_acquire(network);
}

static void clear(void *data)
{
    struct network *network = data;

    g_clear_pointer(&network->policy, policy_unref);
    names_free(network->names);
    record_free(network->record);
    json_decref(network->identity);
    config_network_unref(network->settings);
    g_mutex_clear(&network->lock);
}

void network_unref(struct network *network)
{
    g_atomic_rc_box_release_full(network, clear);
}

struct policy *network_policy(struct network *network)
{
    LOCKED(&network->lock);
    return policy_ref(network->policy);
}

json_t *network_document(struct network *network)
{
    LOCKED(&network->lock);
    return json_incref(policy_document(network->policy));
}

json_t *network_record(struct network *network)
{
    return record_describe(network->record);
}

/* The caller holds the lock, as for the next two. */
static void cut(struct flow *flow)
{
    flow->cut = true;
    shutdown(flow->guest, SHUT_RDWR);
    shutdown(flow->remote, SHUT_RDWR);
}

static bool is_granted(const struct network *network, const char *broker)
{
    const json_t *brokers = json_object_get(policy_document(network->policy), "brokers");

    for (size_t i = 0; i < json_array_size(brokers); i++)
        if (strcmp(json_string_value(json_array_get(brokers, i)), broker) == 0)
            return true;
    return false;
}

/* Each datagram is checked as it comes. */
static bool may_go_on(const struct flow *flow)
{
    const struct policy *policy = flow->network->policy;
    struct endpoint to = flow->request.to;
    const char *why;

    if (flow->request.kind == WIRE_UDP || to.address == NET_SERVICES)
        return !flow->broker || is_granted(flow->network, flow->broker);

    enum verdict verdict = policy_check(policy, to, upstream_is_host(to.address), &why);
    return verdict == VERDICT_BY_NAME ? policy_allows_name(policy, flow->name, to.port)
                                      : verdict != VERDICT_DENIED;
}

int network_change(struct network *network, json_t *document, struct error *err)
{
    struct policy *policy = policy_new(document, err);

    if (!policy)
        return -1;
    LOCKED(&network->lock);
    policy_unref(network->policy);
    network->policy = policy;
    for (GList *item = network->flows.head; item; item = item->next)
        if (!may_go_on(item->data))
            cut(item->data);
    return 0;
}

void network_cut_all(struct network *network)
{
    LOCKED(&network->lock);
    for (GList *item = network->flows.head; item; item = item->next)
        cut(item->data);
}

static void flow_free(struct flow *flow)
{
    g_mutex_lock(&flow->network->lock);
    g_queue_remove(&flow->network->flows, flow);
    g_mutex_unlock(&flow->network->lock);
    closep(&flow->guest);
    closep(&flow->remote);
    network_unref(flow->network);
    g_free(flow);
}

static void *serve(void *data)
{
    struct flow *flow = data;

    (flow->request.kind == WIRE_UDP ? flow_serve_udp : flow_serve_tcp)(flow);
    flow_free(flow);
    return NULL;
}

static bool enlist(struct flow *flow)
{
    LOCKED(&flow->network->lock);
    g_queue_push_tail(&flow->network->flows, flow);
    return flow->network->flows.length <= MAX_FLOWS;
}

/* Nobody joins the thread, since a lookup cannot be interrupted. It holds all that it uses. */
void network_serve(struct network *network, const struct wire_request *request, int fd)
{
    struct flow *flow = g_new0(struct flow, 1);

    *flow = (struct flow){
        .network = network_ref(network), .request = *request, .guest = fd, .remote = -1
    };

    GThread *thread = enlist(flow) ? g_thread_try_new("flow", serve, flow, NULL) : NULL;
    if (thread) {
        g_thread_unref(thread);
        return;
    }
    flow_record(flow, ATTEMPT_FAILED, "the sandbox has too many connections");
    flow_free(flow);
}

bool flow_set_remote(struct flow *flow, int fd)
{
    LOCKED(&flow->network->lock);
    closep(&flow->remote);
    flow->remote = fd;
    return !flow->cut && fd >= 0;
}

void flow_set_name(struct flow *flow, const char *name)
{
    LOCKED(&flow->network->lock);
    g_strlcpy(flow->name, name, sizeof(flow->name));
}

bool flow_use_broker(struct flow *flow, const char *name)
{
    LOCKED(&flow->network->lock);
    flow->broker = name;
    return is_granted(flow->network, name) && !flow->cut;
}

struct record_entry *flow_record(struct flow *flow, enum attempt_outcome outcome,
                                 const char *reason)
{
    const struct attempt attempt = { flow->request.kind == WIRE_UDP ? "udp" : "tcp", flow->name,
                                     flow->request.to };

    return record_add(flow->network->record, outcome, &attempt, reason);
}

bool flow_read(int fd, GByteArray *buffer, struct wait wait)
{
    guint before = buffer->len;
    struct error ignored;

    if (wait_fd(wait, fd, POLLIN, &ignored) < 0)
        return false;
    g_byte_array_set_size(buffer, before + FLOW_BLOCK_BYTES);

    ssize_t count = recv(fd, buffer->data + before, FLOW_BLOCK_BYTES, MSG_DONTWAIT);
    bool open = count > 0 || (count < 0 && errno == EAGAIN);
    g_byte_array_set_size(buffer, before + (guint)MAX(count, 0));
    return open;
}

bool flow_write(int fd, const void *data, size_t size)
{
    struct error ignored;

    return socket_send(fd, data, size, -1, wait_until_hangup(-1), &ignored) == 0;
}
