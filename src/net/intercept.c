#include "net/intercept.h"

#include "net/broker.h"
#include "net/header_rules.h"
#include "net/inspector.h"
#include "net/network.h"
#include "net/upstream.h"
#include "proto/protocol.h"

enum { HELLO_TIMEOUT_MS = 30 * 1000 };

/* What a sandbox has for one port, or for all with PORT_ANY, under one policy. */
struct grants {
    const struct config_network *settings;
    struct policy *policy;
    uint16_t port;
};

struct intercept {
    struct exchange exchange;
    const char *host;
    uint16_t port;
    const struct config_broker *broker; /* That of the last request, or NULL. */
    struct attempt direct;              /* Where the last request without a broker went. */
};

static struct grants grants_of(struct network *network, uint16_t port)
{
    return (struct grants){ network->settings, network_policy(network), port };
}

static void grants_clear(struct grants *grants)
{
    policy_unref(grants->policy);
}

/* Returns the next broker from `*index` on that is at `host`, or at any host if that is NULL. */
static const struct config_broker *next_broker(const struct grants *grants, const char *host,
                                               size_t *index)
{
    const json_t *names = json_object_get(policy_document(grants->policy), "brokers");

    while (*index < json_array_size(names)) {
        const char *name = json_string_value(json_array_get(names, (*index)++));
        const struct config_broker *broker = config_broker(grants->settings, name);

        if (broker && broker->upstream.has_tls &&
            (grants->port == PORT_ANY || grants->port == broker->upstream.port) &&
            (!host || strcmp(host, broker->upstream.host) == 0))
            return broker;
    }
    return NULL;
}

static const json_t *header_rules_of(const struct grants *grants)
{
    return grants->port == HTTPS_PORT
               ? json_object_get(policy_document(grants->policy), HEADER_RULES)
               : NULL;
}

static bool names_host(const void *grants, const char *host)
{
    return next_broker(grants, host, &(size_t){ 0 }) ||
           header_rules_find(header_rules_of(grants), host);
}

bool intercept_has_broker(struct network *network, const char *host)
{
    AUTO(grants_clear) struct grants grants = grants_of(network, PORT_ANY);

    return network->is_trusted && next_broker(&grants, host, &(size_t){ 0 });
}

enum intercept_chance intercept_chance(struct flow *flow)
{
    struct endpoint to = flow->request.to;
    AUTO(grants_clear) struct grants grants = grants_of(flow->network, to.port);

    if (!flow->network->is_trusted || to.port == PORT_ANY ||
        !(header_rules_of(&grants) || next_broker(&grants, NULL, &(size_t){ 0 })))
        return INTERCEPT_NEVER;
    return to.address == NET_SERVICES ||
                   names_any(flow->network->names, to.address, names_host, &grants)
               ? INTERCEPT_LIKELY
               : INTERCEPT_MAYBE;
}

/* A server with several sites chooses by Host, and must not get one site's secret for another. */
static bool is_for_host(const struct intercept *intercept)
{
    const char *value = http_header(&intercept->exchange.head, "host");
    size_t length = value ? strcspn(value, ":") : 0;
    g_autofree char *port = g_strdup_printf(":%d", intercept->port);
    char name[POLICY_NAME_BYTES];

    return value && policy_normalise_name(value, length, name) &&
           strcmp(name, intercept->host) == 0 &&
           (!value[length] || strcmp(value + length, port) == 0);
}

/* Returns the first broker that allows the request. `*why` is NULL if the host has no broker. */
static const struct config_broker *find_broker(const struct intercept *intercept,
                                               const struct grants *grants, const char **why)
{
    const struct http_head *head = &intercept->exchange.head;
    const struct config_broker *broker;

    *why = NULL;
    for (size_t i = 0; (broker = next_broker(grants, intercept->host, &i));) {
        const char *base = broker->upstream.path;
        const char *rest =
            g_str_has_prefix(head->words[1], base) ? head->words[1] + strlen(base) : NULL;
        g_autofree char *rooted = rest && strchr("/?", *rest) ? broker_rooted(rest) : NULL;

        *why = "this path is not allowed";
        if (rooted && broker_allows_request(broker, head, rooted, why))
            return broker;
    }
    return NULL;
}

/* Finds an address of the host that the policy allows. Returns NULL, or the reason for a denial. */
static const char *find_server(struct intercept *intercept, const struct policy *policy)
{
    struct flow *flow = intercept->exchange.flow;
    struct named_host host = { .place = HOST_RESOLVED_HERE };

    g_strlcpy(host.name, intercept->host, sizeof(host.name));

    const char *why = upstream_find(policy, intercept->port, &host);
    if (host.place == HOST_RESOLVED_BY_PROXY && flow->network->settings->proxy) {
        host.address = upstream_placeholder(host.name);
        why = policy_denies(policy, (struct endpoint){ host.address, intercept->port, 0 }, false,
                            host.name);
    }
    if (why)
        return why;

    struct destinations destinations = { .dialled = { host.address, intercept->port, 0 },
                                         .dialled_is_host = host.is_host };
    destinations_add(&destinations, &host);
    intercept->direct.to = destinations.dialled;
    return flow_set_destinations(flow, &destinations, policy) ? NULL : FLOW_POLICY_CHANGED;
}

static int connect_server(struct intercept *intercept, const struct grants *grants,
                          struct error *err)
{
    struct exchange *exchange = &intercept->exchange;
    struct flow *flow = exchange->flow;
    struct endpoint to = intercept->direct.to;
    const struct config_broker *broker = next_broker(grants, intercept->host, &(size_t){ 0 });
    bool by_proxy = grants->settings->proxy &&
                    !policy_closed_range(to.address, flow->destinations->dialled_is_host);

    flow_pace(flow, &flow->network->outward, FLOW_CONNECTION_BYTES);
    if ((by_proxy ? upstream_tunnel(flow, intercept->host, to.port, err)
                  : upstream_connect(flow, to, err)) < 0)
        return -1;
    exchange->server.fd = flow->remote;
    return stream_connect_tls(&exchange->server, intercept->host, broker ? broker->ca_file : NULL,
                              err);
}

/*
 * Serves a request that no broker allows. It needs the sandbox's policy, and gets the headers of
 * the client's rule, if there is one. `refusal` is the reason why the host's broker has refused.
 */
static void serve_by_policy(struct intercept *intercept, const struct grants *grants,
                            const char *refusal)
{
    struct exchange *exchange = &intercept->exchange;
    const json_t *headers = header_rules_find(header_rules_of(grants), intercept->host);
    g_auto(GStrv) secrets = header_rules_secrets(headers);
    bool is_connected = exchange_has_server(exchange);
    const char *why = headers && g_ascii_strcasecmp(exchange->head.words[0], "TRACE") == 0
                          ? "TRACE would reveal the added headers"
                      : !flow_use_rule(exchange->flow, intercept->host, headers)
                          ? FLOW_POLICY_CHANGED
                      : is_connected ? NULL
                                     : find_server(intercept, grants->policy);
    const struct forwarding forwarding = { .target = exchange->head.words[1],
                                           .host = http_header(&exchange->head, "host"),
                                           .headers = headers,
                                           .secrets = (const char *const *)secrets,
                                           .attempt = intercept->direct };
    struct error err;

    if (why && refusal && !headers) {
        exchange_refuse(exchange, &(struct attempt){ "broker", intercept->host, { 0 } }, 403,
                        refusal);
    } else if (why) {
        exchange_refuse(exchange, &forwarding.attempt, 403, why);
    } else if ((!is_connected && connect_server(intercept, grants, &err) < 0) ||
               exchange_forward(exchange, &forwarding, &err) < 0) {
        error_wrap(&err, "the server");
        exchange_refuse(exchange, &forwarding.attempt, 502, err.message);
    }
    flow_use_rule(exchange->flow, NULL, NULL);
}

static void serve_request(struct intercept *intercept)
{
    struct exchange *exchange = &intercept->exchange;
    AUTO(grants_clear) struct grants grants = grants_of(exchange->flow->network, intercept->port);
    const char *refusal;
    const struct config_broker *broker = find_broker(intercept, &grants, &refusal);

    if (!is_for_host(intercept)) {
        exchange_refuse(exchange, &(struct attempt){ "broker", intercept->host, { 0 } }, 421,
                        "the request's Host is not the name in its TLS hello");
        return;
    }
    if (broker != intercept->broker)
        exchange_drop_server(exchange);
    intercept->broker = broker;
    if (!flow_use_broker(exchange->flow, broker ? broker->name : NULL))
        exchange_refuse(exchange, &intercept->direct, 403, FLOW_POLICY_CHANGED);
    else if (broker)
        broker_forward(exchange, broker, exchange->head.words[1]);
    else
        serve_by_policy(intercept, &grants, refusal);
}

static bool read_name(struct flow *flow, GByteArray *first, char name[POLICY_NAME_BYTES])
{
    const struct wait wait = wait_for_ms(HELLO_TIMEOUT_MS);
    struct pollfd fds[] = { { flow->guest, POLLIN, 0 }, { flow->remote, POLLIN, 0 } };
    struct error ignored;
    int found = 0;

    while (found == 0 && wait_poll(wait, fds, COUNT_OF(fds), &ignored) >= 0 && !fds[1].revents &&
           flow_read(flow, flow->guest, first, wait))
        found = first->len && first->data[0] != SNI_FIRST_BYTE
                    ? -1
                    : sni_parse(first->data, first->len, name);
    return found > 0;
}

bool intercept_serve(struct flow *flow, GByteArray *first)
{
    uint16_t port = flow->request.to.port;
    char host[POLICY_NAME_BYTES];
    struct error err;

    if (!read_name(flow, first, host))
        return false;

    AUTO(grants_clear) struct grants grants = grants_of(flow->network, port);
    if (!names_host(&grants, host))
        return false;

    struct intercept intercept = { .exchange = exchange_begin(flow),
                                   .host = host,
                                   .port = port,
                                   .direct = { "tcp", host, { .port = port } } };
    exchange_drop_server(&intercept.exchange); /* The guest's choice of address is not used. */
    if (stream_accept_tls(&intercept.exchange.guest, &flow->network->settings->authority, host,
                          first, &err) < 0) {
        error_wrap(&err, "the guest's program may not trust " AUTHORITY_FILE);
        record_add(flow->network->record, ATTEMPT_FAILED, &intercept.direct, err.message);
        intercept.exchange.goes_on = false;
    }
    while (exchange_next(&intercept.exchange))
        serve_request(&intercept);
    exchange_end(&intercept.exchange);
    return true;
}
