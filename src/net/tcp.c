#include "net/tcp.h"

#include "net/broker.h"
#include "net/dns.h"
#include "net/inspector.h"
#include "net/intercept.h"
#include "net/network.h"
#include "net/upstream.h"
#include "proto/protocol.h"

#include <arpa/inet.h>

/* A fatal alert: access_denied. */
#define TLS_DENIAL "\x15\x03\x03\x00\x02\x02\x31"

enum { FIRST_NAME_TIMEOUT_MS = 30 * 1000 };

struct tcp {
    struct flow *flow;
    struct endpoint to;
    bool by_proxy;
    struct inspector inspector;
    struct destinations destinations;
    bool has_sent; /* The guest has sent its first bytes. */
    struct record_entry *entry;
    const char *why_denied; /* A more exact reason than the inspector's, or NULL. */
};

static void write_address(uint32_t address, char text[INET_ADDRSTRLEN])
{
    inet_ntop(AF_INET, &(uint32_t){ htonl(address) }, text, INET_ADDRSTRLEN);
}

/* Plain HTTP goes to a proxy as requests, since many proxies refuse a tunnel to port 80. */
static int connect_out(struct tcp *tcp, struct endpoint to)
{
    struct flow *flow = tcp->flow;
    char address[INET_ADDRSTRLEN];
    struct error err;

    write_address(to.address, address);
    flow_pace(flow, &flow->network->outward, FLOW_CONNECTION_BYTES);

    const char *host = flow->name[0] ? flow->name : address;
    int result = !tcp->by_proxy         ? upstream_connect(flow, to, &err)
                 : to.port == HTTP_PORT ? upstream_connect_proxy(flow, &err)
                                        : upstream_tunnel(flow, host, to.port, &err);

    if (result < 0)
        flow_record(flow, ATTEMPT_FAILED, err.message);
    return result;
}

/* Returns false if the host has no address that the policy allows, unless a proxy will find one. */
static bool find_address(struct tcp *tcp, const struct policy *policy, struct named_host *host)
{
    tcp->why_denied = upstream_find(policy, tcp->to.port, host);
    return !tcp->why_denied || (host->place == HOST_RESOLVED_BY_PROXY && tcp->by_proxy);
}

/*
 * The inspector's callback. `name` is normalised if it is a host name, and is otherwise the raw
 * value from a Host header.
 */
static bool allows(void *data, const char *name)
{
    struct tcp *tcp = data;
    struct flow *flow = tcp->flow;
    AUTO(policy_unrefp) struct policy *policy = network_policy(flow->network);
    struct named_host host = { .address = tcp->to.address };
    char dialled[INET_ADDRSTRLEN];
    bool is_name = policy_normalise_name(name, strlen(name), host.name);
    bool is_new_name = strcmp(name, flow->name) != 0;

    if (is_name)
        flow_set_name(flow, name);
    else
        host.name[0] = '\0';
    /* The policy may have been replaced since the connection's last request. */
    tcp->why_denied = policy_denies(policy, tcp->to, tcp->destinations.dialled_is_host, host.name);
    if (tcp->why_denied)
        return false;

    /*
     * A proxy connects to the host in the request, so that host needs the same check as the
     * address.
     */
    write_address(tcp->to.address, dialled);
    if (!is_name && strcmp(name, dialled) != 0)
        return false;
    if (is_name && (flow->remote < 0 || (is_new_name && tcp->inspector.proxy_headers)) &&
        !find_address(tcp, policy, &host))
        return false;

    tcp->why_denied = NULL;
    destinations_add(&tcp->destinations, &host);
    if (flow_set_destinations(flow, &tcp->destinations, policy) && is_name && flow->remote < 0 &&
        connect_out(tcp, (struct endpoint){ .address = host.address, .port = tcp->to.port }) < 0)
        flow->cut = true;
    return true;
}

static bool note_name(void *data, const char *name)
{
    struct named_host host = { 0 };

    g_strlcpy(host.name, name, sizeof(host.name));
    destinations_add(data, &host);
    return true;
}

/*
 * Looks at the first bytes of a connection that needs no name, and lets them pass in any case. If
 * they are all that an inspector would have checked, a later policy can keep the connection by
 * name.
 */
static void glance(struct tcp *tcp, const GByteArray *first)
{
    AUTO(policy_unrefp) struct policy *policy = network_policy(tcp->flow->network);
    g_autoptr(GByteArray) input = g_byte_array_new();
    g_autoptr(GByteArray) output = g_byte_array_new();
    struct destinations seen = tcp->destinations;
    struct inspector probe = { .allows = note_name,
                               .data = &seen,
                               .may_be_other = tcp->inspector.may_be_other };

    g_byte_array_append(input, first->data, MIN(first->len, SNI_MAX_BYTES));
    if (inspector_pass(&probe, input, output) || probe.state != INSPECT_NOTHING)
        return;
    seen.unseen = false;
    tcp->destinations = seen;
    flow_set_destinations(tcp->flow, &seen, policy);
}

static void deny(struct tcp *tcp, const char *why)
{
    struct flow *flow = tcp->flow;
    g_autofree char *text = g_strconcat(FLOW_DENIAL, why, NULL);
    g_autofree char *response = http_plain_response(403, "text/plain", text);
    const char *refusal = tcp->inspector.is_tls ? TLS_DENIAL : response;

    flow_record(flow, ATTEMPT_DENIED, why);
    flow_write(flow->guest, refusal,
               tcp->inspector.is_tls ? sizeof(TLS_DENIAL) - 1 : strlen(response));
}

struct direction {
    GByteArray *bytes;
    bool ended;
    bool told;
};

/* Sends buffered bytes, and returns their count or -1. Passes on the end of the stream last. */
static ssize_t push(struct direction *direction, int fd)
{
    GByteArray *bytes = direction->bytes;
    ssize_t count =
        bytes->len && fd >= 0 ? send(fd, bytes->data, bytes->len, MSG_NOSIGNAL | MSG_DONTWAIT) : 0;

    if (count < 0)
        return errno == EAGAIN ? 0 : -1;
    g_byte_array_remove_range(bytes, 0, (guint)count);
    if (direction->ended && !bytes->len && !direction->told) {
        shutdown(fd, SHUT_WR);
        direction->told = true;
    }
    return count;
}

static struct pollfd watch(int fd, const struct direction *from, const struct direction *to)
{
    short events =
        (short)((from->ended || from->bytes->len ? 0 : POLLIN) | (to->bytes->len ? POLLOUT : 0));

    return (struct pollfd){ .fd = events ? fd : -1, .events = events };
}

static bool inspect(struct tcp *tcp, GByteArray *unchecked, struct direction *out)
{
    if (tcp->destinations.unseen && !tcp->has_sent && unchecked->len > 0)
        glance(tcp, unchecked);
    tcp->has_sent = tcp->has_sent || unchecked->len > 0;

    const char *why = inspector_pass(&tcp->inspector, unchecked, out->bytes);
    if (why)
        deny(tcp, tcp->why_denied ? tcp->why_denied : why);
    return !why && !tcp->flow->cut && (tcp->flow->remote >= 0 || !out->ended);
}

static bool from_guest(struct tcp *tcp, GByteArray *unchecked, struct direction *out)
{
    out->ended =
        !flow_read(tcp->flow, tcp->flow->guest, unchecked, wait_for_ms(FIRST_NAME_TIMEOUT_MS));
    return inspect(tcp, unchecked, out);
}

/* `unchecked` has what the guest has sent so far. */
static void relay(struct tcp *tcp, GByteArray *unchecked)
{
    struct flow *flow = tcp->flow;
    g_autoptr(GByteArray) outward = g_byte_array_new();
    g_autoptr(GByteArray) inward = g_byte_array_new();
    struct direction out = { .bytes = outward };
    struct direction in = { .bytes = inward };

    if (unchecked->len > 0 && !inspect(tcp, unchecked, &out))
        return;
    while (!flow->cut && !(out.told && in.told)) {
        struct pollfd fds[] = { watch(flow->guest, &out, &in), watch(flow->remote, &in, &out) };

        if (poll(fds, COUNT_OF(fds), flow->remote < 0 ? FIRST_NAME_TIMEOUT_MS : -1) <= 0 ||
            ((fds[0].events & POLLIN) && (fds[0].revents & ~POLLOUT) &&
             !from_guest(tcp, unchecked, &out)))
            return;
        if ((fds[1].events & POLLIN) && (fds[1].revents & ~POLLOUT))
            in.ended = !flow_read(flow, flow->remote, inward, wait_for_ms(FIRST_NAME_TIMEOUT_MS));

        ssize_t sent = flow->cut ? -1 : push(&out, flow->remote);
        ssize_t received = push(&in, flow->guest);
        /* A server that stops reading may still have an answer for the guest. */
        if (sent < 0) {
            out.ended = out.told = true;
            g_byte_array_set_size(outward, 0);
        }
        if (received < 0)
            return;
        if (!tcp->entry && (sent > 0 || received > 0))
            tcp->entry = flow_record(flow, ATTEMPT_ALLOWED, NULL);
        if (tcp->entry)
            flow_count(flow, tcp->entry, (size_t)MAX(sent, 0), (size_t)received);
    }
}

/*
 * Applies the policy to the address. Returns NULL, or the reason for a denial. Sets `*now` to false
 * if connecting must wait until the guest has shown a name.
 */
static const char *decide(struct tcp *tcp, bool *now)
{
    struct network *network = tcp->flow->network;
    AUTO(policy_unrefp) struct policy *policy = network_policy(network);
    bool web = tcp->to.port == HTTP_PORT || tcp->to.port == HTTPS_PORT;
    bool is_host = upstream_is_host(tcp->to.address);
    bool is_closed = policy_closed_range(tcp->to.address, is_host);
    char name[POLICY_NAME_BYTES];
    const char *why;
    enum verdict verdict = policy_check(policy, tcp->to, is_host, &why);

    names_find(network->names, tcp->to, policy, name);
    flow_set_name(tcp->flow, name);
    why = policy_denies(policy, tcp->to, is_host, name);
    tcp->destinations.dialled = tcp->to;
    tcp->destinations.dialled_is_host = is_host;
    tcp->by_proxy = network->settings->proxy && !is_closed;
    tcp->inspector.may_be_other = !web;
    *now = !why;
    /*
     * A guest may remember a placeholder address longer than the name cache does. On ports 80 and
     * 443 the guest will send the name again.
     */
    if (tcp->by_proxy && upstream_is_placeholder(tcp->to.address) && !name[0])
        *now = false;
    /* A name that came later could lead from a closed range to the outside, past the proxy. */
    if (verdict == VERDICT_DENIED || (!*now && (!web || is_closed)))
        return why ? why : "not an allowed address";
    if (*now && verdict != VERDICT_BY_NAME && !(tcp->by_proxy && tcp->to.port == HTTP_PORT))
        tcp->inspector.state = INSPECT_NOTHING;

    tcp->destinations.connected_at_once = *now;
    tcp->destinations.unseen = tcp->inspector.state == INSPECT_NOTHING;
    /* A tunnel is asked for by this name, whatever the guest sends through it. */
    if (*now && tcp->by_proxy && tcp->to.port != HTTP_PORT && name[0])
        note_name(&tcp->destinations, name);
    return flow_set_destinations(tcp->flow, &tcp->destinations, policy) ? NULL
                                                                        : FLOW_POLICY_CHANGED;
}

void tcp_serve(struct flow *flow)
{
    struct tcp tcp = { .flow = flow,
                       .to = flow->request.to,
                       .inspector = { .allows = allows, .data = &tcp } };
    g_autoptr(GByteArray) first = g_byte_array_new();
    g_autofree char *proxy_headers = NULL;
    bool now;

    if (tcp.to.address == NET_SERVICES && (tcp.to.port == HTTP_PORT || tcp.to.port == DNS_PORT)) {
        if (flow_write(flow->guest, WIRE_CONNECTED, 1))
            (tcp.to.port == DNS_PORT ? dns_serve_tcp : broker_serve)(flow);
        return;
    }

    /* A broker's host needs neither the policy nor a connection to the dialled address. */
    enum intercept_chance chance = intercept_chance(flow);
    bool is_accepted = chance == INTERCEPT_LIKELY;
    if (is_accepted &&
        (!flow_write(flow->guest, WIRE_CONNECTED, 1) || intercept_serve(flow, first)))
        return;

    const char *why = decide(&tcp, &now);
    if (why) {
        flow_record(flow, ATTEMPT_DENIED, why);
        return;
    }
    if (tcp.by_proxy && tcp.to.port == HTTP_PORT)
        tcp.inspector.proxy_headers = proxy_headers =
            upstream_proxy_authorization(flow->network->settings);
    if ((now && connect_out(&tcp, tcp.to) < 0) ||
        (!is_accepted && !flow_write(flow->guest, WIRE_CONNECTED, 1)) ||
        (chance == INTERCEPT_MAYBE && intercept_serve(flow, first)))
        return;
    if (tcp.inspector.state == INSPECT_NOTHING)
        tcp.entry = flow_record(flow, ATTEMPT_ALLOWED, NULL);
    relay(&tcp, first);
}
