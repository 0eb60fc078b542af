#include "net/resolver.h"

#include "net/dns.h"
#include "net/upstream.h"
#include "proto/protocol.h"

#include <netdb.h>
#include <resolv.h>

enum { TCP_IDLE_MS = 10 * 1000, FLAG_TRUNCATED = 0x02 };

static void note(struct network *network, const struct dns_query *query,
                 enum attempt_outcome outcome, const char *why)
{
    record_add(network->record, outcome,
               &(struct attempt){ .protocol = "dns", .name = query->name }, why);
}

/* An address that the guest could not reach is left out, so it learns nothing of the host's
 * network. */
static void answer_addresses(struct network *network, const struct policy *policy,
                             const struct dns_query *query, struct writer *out)
{
    uint32_t addresses[UPSTREAM_MAX_ADDRESSES];
    int found = upstream_resolve(query->name, addresses);
    const char *why = NULL;
    size_t count = 0;

    if (found <= 0 && network->settings->proxy) {
        addresses[0] = upstream_stand_in(query->name);
        found = 1;
    }
    for (int i = 0; i < found; i++) {
        if (!policy_admits(policy, (struct endpoint){ .address = addresses[i] },
                           upstream_is_host(addresses[i]), &why))
            continue;
        names_add(network->names, addresses[i], query->name);
        addresses[count++] = addresses[i];
    }
    if (count > 0)
        note(network, query, ATTEMPT_ALLOWED, NULL);
    else
        note(network, query, found > 0 ? ATTEMPT_DENIED : ATTEMPT_FAILED,
             found > 0 ? why : "it does not resolve");
    dns_answer(query,
               count       ? ns_r_noerror
               : found < 0 ? ns_r_servfail
                           : ns_r_nxdomain,
               addresses, count, out);
}

/* Asked anew, so that nothing of the guest's message but its name and type leaves the host. */
static void answer_other(struct network *network, const struct dns_query *query, size_t max_bytes,
                         struct writer *out)
{
    g_autofree uint8_t *answer = g_malloc(NS_MAXMSG);
    struct __res_state state = { 0 };
    int size = -1;

    if (res_ninit(&state) == 0) {
        size = res_nquery(&state, query->name, ns_c_in, query->type, answer, NS_MAXMSG);
        res_nclose(&state);
    }
    note(network, query, ATTEMPT_ALLOWED, NULL);
    if (size >= DNS_HEADER_BYTES && (size_t)size <= max_bytes) {
        memcpy(answer, query->message, sizeof(uint16_t));
        put_raw(out, answer, (size_t)size);
        return;
    }

    size_t start = out->size;
    bool exists = size > 0 || state.res_h_errno == NO_DATA;
    dns_answer(query,
               exists                                ? ns_r_noerror
               : state.res_h_errno == HOST_NOT_FOUND ? ns_r_nxdomain
                                                     : ns_r_servfail,
               NULL, 0, out);
    out->data[start + 2] |= size > 0 ? FLAG_TRUNCATED : 0;
}

void resolver_answer(struct network *network, const uint8_t *message, size_t size, size_t max_bytes,
                     struct writer *out)
{
    AUTO(policy_unrefp) struct policy *policy = network_policy(network);
    struct dns_query query;

    if (!dns_parse(message, size, &query))
        return;

    uint32_t own = strcmp(query.name, NET_SERVICES_NAME) == 0 ? NET_SERVICES
                   : strcmp(query.name, NET_HOST_NAME) == 0   ? NET_GATEWAY
                                                              : 0;
    /* A guest asks for both kinds of address, so the other's answer is empty and goes unrecorded.
     */
    if (own || query.type == ns_t_aaaa) {
        dns_answer(&query, ns_r_noerror, &own, query.type == ns_t_a, out);
    } else if (!query.name[0] || !policy_allows_name(policy, query.name, PORT_ANY)) {
        note(network, &query, ATTEMPT_DENIED, "not an allowed name");
        dns_answer(&query, ns_r_nxdomain, NULL, 0, out);
    } else if (query.type == ns_t_a) {
        answer_addresses(network, policy, &query, out);
    } else {
        answer_other(network, &query, max_bytes, out);
    }
}

void resolver_serve_tcp(struct flow *flow)
{
    g_autoptr(GByteArray) input = g_byte_array_new();

    for (;;) {
        AUTO(writer_clear) struct writer answer = { 0 };
        guint size = input->len < 2 ? 2 : 2 + (guint)(input->data[0] << 8 | input->data[1]);

        if (input->len < size) {
            if (!flow_read(flow->guest, input, wait_for_ms(TCP_IDLE_MS)))
                return;
            continue;
        }
        writer_extend(&answer, 2);
        resolver_answer(flow->network, input->data + 2, size - 2, NS_MAXMSG, &answer);
        answer.data[0] = (uint8_t)((answer.size - 2) >> 8);
        answer.data[1] = (uint8_t)(answer.size - 2);
        if (answer.size == 2 || !flow_write(flow->guest, answer.data, answer.size))
            return;
        g_byte_array_remove_range(input, 0, size);
    }
}
