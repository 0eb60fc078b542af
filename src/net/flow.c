#include "net/flow.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/socket.h"
#include "net/header_rules.h"

enum { MAX_FLOWS = 512, SHARE_OF_FREE = 8, TENANT_TIMES_FREE = 3 };

/* How many connections there are of all guests, and of one tenant's. */
struct counts {
    int64_t all;
    int64_t tenant;
};

/* Returns the counts from before the change. The administrator's own count is always 0. */
static struct counts change_counts(const struct network *network, int change)
{
    struct config_network *settings = network->settings;
    GHashTable *tenants = settings->tenants_connections;
    const char *tenant = network->tenant;

    LOCKED(&settings->lock);
    int own = tenant ? GPOINTER_TO_INT(g_hash_table_lookup(tenants, tenant)) : 0;
    const struct counts before = { settings->connections, own };

    settings->connections += change;
    if (tenant && own + change > 0)
        g_hash_table_insert(tenants, g_strdup(tenant), GINT_TO_POINTER(own + change));
    else if (tenant)
        g_hash_table_remove(tenants, tenant);
    return before;
}

/*
 * Lists the flow, and returns NULL or the reason why it is one too many. Once half of the daemon's
 * connections are taken, a sandbox may only have a share of those that are left, so the sandboxes
 * that have the most are refused first. Many sandboxes could still take all, so a tenant's
 * sandboxes together must leave some for other tenants.
 */
static const char *add_to_network(struct flow *flow)
{
    struct network *network = flow->network;
    const struct counts counts = change_counts(network, 1);
    int64_t limit = network->settings->max_connections;
    int64_t left = limit - counts.all;

    LOCKED(&network->lock);
    int64_t own = network->flows.length;
    g_queue_push_tail(&network->flows, flow);
    if (own >= MAX_FLOWS)
        return "the sandbox has too many connections";
    if (limit && left <= limit / 2 && own * SHARE_OF_FREE >= left)
        return "all guests together have too many connections; see max_connections under [network]";
    if (limit && counts.tenant >= left * TENANT_TIMES_FREE)
        return "the API key's sandboxes have too many connections; see max_connections under "
               "[network]";
    return NULL;
}

struct flow *flow_new(struct network *network, const struct wire_request *request, int fd)
{
    struct flow *flow = g_new0(struct flow, 1);

    *flow = (struct flow){ .network = network, .request = *request, .guest = fd, .remote = -1 };
    g_cond_init(&flow->was_cut);

    const char *why = add_to_network(flow);
    if (!why)
        return flow;
    flow_refuse(flow, why);
    return NULL;
}

void flow_free(struct flow *flow)
{
    g_mutex_lock(&flow->network->lock);
    g_queue_remove(&flow->network->flows, flow);
    g_mutex_unlock(&flow->network->lock);
    closep(&flow->guest);
    closep(&flow->remote);
    change_counts(flow->network, -1);
    g_cond_clear(&flow->was_cut);
    g_free(flow->destinations);
    g_free(flow);
}

void flow_refuse(struct flow *flow, const char *why)
{
    flow_record(flow, ATTEMPT_FAILED, why);
    flow_free(flow);
}

void flow_cut(struct flow *flow)
{
    flow->cut = true;
    g_cond_signal(&flow->was_cut);
    shutdown(flow->guest, SHUT_RDWR);
    shutdown(flow->remote, SHUT_RDWR);
}

static bool has_grant(const struct flow *flow)
{
    const json_t *brokers = json_object_get(policy_document(flow->network->policy), "brokers");

    for (size_t i = 0; i < json_array_size(brokers); i++)
        if (strcmp(json_string_value(json_array_get(brokers, i)), flow->broker) == 0)
            return true;
    return false;
}

static bool has_rule(const struct flow *flow)
{
    const json_t *rules = json_object_get(policy_document(flow->network->policy), HEADER_RULES);

    return !flow->rule_headers ||
           json_equal(flow->rule_headers, header_rules_find(rules, flow->rule_host));
}

void flow_review(struct flow *flow)
{
    const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };
    struct network *network = flow->network;

    if (flow->broker ? has_grant(flow)
                     : has_rule(flow) && (!flow->destinations ||
                                          destinations_allowed(flow->destinations, network->policy,
                                                               network->names)))
        return;
    /* This resets the connection. After a shutdown alone, the kernel would send all its buffer. */
    if (flow->remote >= 0 && connect(flow->remote, &nowhere, sizeof(nowhere)) < 0)
        log_warn("reset a guest's connection: %s", strerror(errno));
    flow_cut(flow);
}

bool flow_set_destinations(struct flow *flow, const struct destinations *destinations,
                           const struct policy *checked)
{
    LOCKED(&flow->network->lock);
    if (!flow->destinations)
        flow->destinations = g_new(struct destinations, 1);
    *flow->destinations = *destinations;
    if (checked != flow->network->policy)
        flow_review(flow);
    return !flow->cut;
}

/* Under the lock, since a cut has no effect on a socket that has not begun to connect. */
int flow_connect(struct flow *flow, const struct sockaddr *address, socklen_t size)
{
    LOCKED(&flow->network->lock);
    if (flow->cut)
        return ECANCELED;
    return connect(flow->remote, address, size) < 0 && errno != EINPROGRESS ? errno : 0;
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
    return (!name || has_grant(flow)) && !flow->cut;
}

bool flow_use_rule(struct flow *flow, const char *host, const json_t *headers)
{
    LOCKED(&flow->network->lock);
    flow->rule_host = host;
    flow->rule_headers = headers;
    return has_rule(flow) && !flow->cut;
}

struct record_entry *flow_record(struct flow *flow, enum attempt_outcome outcome,
                                 const char *reason)
{
    const struct attempt attempt = { flow->request.kind == WIRE_UDP ? "udp" : "tcp", flow->name,
                                     flow->request.to };

    return record_add(flow->network->record, outcome, &attempt, reason);
}

void flow_count(struct flow *flow, struct record_entry *entry, size_t sent, size_t received)
{
    record_bytes(entry, sent, received);
    meter_add_traffic(flow->network->meter, sent, received);
}

void flow_pace(struct flow *flow, struct pacer *pacer, size_t bytes)
{
    if (!pacer->bytes_per_second || bytes == 0)
        return;

    LOCKED(&flow->network->lock);
    int64_t due_us = pacer_book(pacer, bytes, g_get_monotonic_time());

    while (!flow->cut && g_get_monotonic_time() < due_us)
        g_cond_wait_until(&flow->was_cut, &flow->network->lock, due_us);
}

bool flow_read(struct flow *flow, int fd, GByteArray *buffer, struct wait wait)
{
    struct pacer *pacer = fd == flow->guest ? &flow->network->outward : &flow->network->inward;
    size_t portion = pacer_portion(pacer, FLOW_BLOCK_BYTES);
    guint before = buffer->len;
    struct error ignored;

    if (wait_fd(wait, fd, POLLIN, &ignored) < 0)
        return false;
    g_byte_array_set_size(buffer, before + (guint)portion);

    ssize_t count = recv(fd, buffer->data + before, portion, MSG_DONTWAIT);
    bool open = count > 0 || (count < 0 && errno == EAGAIN);
    g_byte_array_set_size(buffer, before + (guint)MAX(count, 0));
    flow_pace(flow, pacer, buffer->len - before);
    return open;
}

bool flow_answer(struct flow *flow, const void *data, size_t size)
{
    flow_pace(flow, &flow->network->inward, size);
    return flow_write(flow->guest, data, size);
}

bool flow_write(int fd, const void *data, size_t size)
{
    struct error ignored;

    return socket_send(fd, data, size, -1, wait_until_hangup(-1), &ignored) == 0;
}
