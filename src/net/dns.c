#include "net/dns.h"

#include "net/intercept.h"
#include "net/network.h"
#include "net/upstream.h"
#include "proto/protocol.h"

#include <arpa/nameser.h>
#include <netdb.h>
#include <resolv.h>

enum {
    FLAG_ANSWER = 0x8000,
    FLAGS_OPCODE = 0x7800,
    FLAG_RECURSE = 0x0100,
    FLAG_CAN_RECURSE = 0x0080,
    POINTER_TO_QUESTION = 0xc000 | DNS_HEADER_BYTES,
    TTL_S = 30,
    TCP_IDLE_MS = 10 * 1000,
    FLAG_TRUNCATED = 0x02, /* In the message's third byte. */
};

bool dns_parse(const uint8_t *message, size_t size, struct dns_query *query)
{
    struct reader fields = { .data = message, .size = size };
    uint32_t flags = get_u32(&fields);
    uint64_t counts = get_u64(&fields);
    char text[NS_MAXCDNAME + 1];
    size_t length = 0;
    bool dotted = false;

    if ((flags & (FLAG_ANSWER | FLAGS_OPCODE)) || counts >> 48 != 1)
        return false;
    for (size_t label; (label = get_u8(&fields)); text[length++] = '.') {
        if (label > NS_MAXLABEL || length + label >= NS_MAXCDNAME)
            return false;
        while (label-- > 0)
            dotted |= (text[length++] = (char)get_u8(&fields)) == '.';
    }

    uint32_t type_and_class = get_u32(&fields);
    *query = (struct dns_query){ .type = type_and_class >> 16,
                                 .message = message,
                                 .size = size - fields.size };
    if (dotted || !policy_normalise_name(text, length, query->name))
        query->name[0] = '\0';
    return !fields.bad && (type_and_class & 0xffff) == ns_c_in;
}

void dns_answer(const struct dns_query *query, int code, const uint32_t *addresses, size_t count,
                struct writer *out)
{
    struct reader header = { .data = query->message, .size = query->size };

    put_u32(out, (get_u32(&header) & (0xffff0000 | FLAG_RECURSE)) | FLAG_ANSWER | FLAG_CAN_RECURSE |
                     (uint32_t)code);
    put_u64(out, UINT64_C(1) << 48 | (uint64_t)count << 32);
    put_raw(out, query->message + DNS_HEADER_BYTES, query->size - DNS_HEADER_BYTES);
    for (size_t i = 0; i < count; i++) {
        put_u32(out, (uint32_t)POINTER_TO_QUESTION << 16 | ns_t_a);
        put_u64(out, (uint64_t)ns_c_in << 48 | (uint64_t)TTL_S << 16 | sizeof(addresses[i]));
        put_u32(out, addresses[i]);
    }
}

static void note(struct network *network, const struct dns_query *query,
                 enum attempt_outcome outcome, const char *why)
{
    record_add(network->record, outcome,
               &(struct attempt){ .protocol = "dns", .name = query->name }, why);
}

/*
 * Addresses that the guest may not reach are left out, so that the guest learns nothing about the
 * host's network.
 */
static void answer_addresses(struct network *network, const struct policy *policy,
                             const struct dns_query *query, struct writer *out)
{
    uint32_t addresses[UPSTREAM_MAX_ADDRESSES];
    int found = upstream_resolve(query->name, addresses);
    const char *why = NULL;
    size_t count = 0;

    if (found <= 0 && network->settings->proxy) {
        addresses[0] = upstream_placeholder(query->name);
        found = 1;
    }
    for (int i = 0; i < found; i++) {
        if (!policy_may_resolve_to(policy, (struct endpoint){ .address = addresses[i] },
                                   upstream_is_host(addresses[i]), &why))
            continue;
        names_add(network->names, addresses[i], query->name);
        addresses[count++] = addresses[i];
    }
    if (count == 0 && intercept_has_broker(network, query->name))
        addresses[count++] = NET_SERVICES;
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

/* Makes a new query, so that only the name and type from the guest's message leave the host. */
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

void dns_resolve(struct network *network, const uint8_t *message, size_t size, size_t max_bytes,
                 struct writer *out)
{
    AUTO(policy_unrefp) struct policy *policy = network_policy(network);
    struct dns_query query;

    if (!dns_parse(message, size, &query))
        return;

    uint32_t own = strcmp(query.name, NET_SERVICES_NAME) == 0 ? NET_SERVICES
                   : strcmp(query.name, NET_HOST_NAME) == 0   ? NET_GATEWAY
                                                              : 0;
    const char *why = policy_denies_lookup(policy, query.name);

    /* A broker works under any policy, so its host gets the daemon's address if no other. */
    if (!own && why && intercept_has_broker(network, query.name))
        own = NET_SERVICES;
    /* Guests have no IPv6 but ask for AAAA anyway. The answer is empty, and is not recorded. */
    if (own || query.type == ns_t_aaaa) {
        dns_answer(&query, ns_r_noerror, &own, query.type == ns_t_a, out);
    } else if (why) {
        note(network, &query, ATTEMPT_DENIED, why);
        dns_answer(&query, ns_r_nxdomain, NULL, 0, out);
    } else if (query.type == ns_t_a) {
        answer_addresses(network, policy, &query, out);
    } else {
        answer_other(network, &query, max_bytes, out);
    }
}

void dns_serve_tcp(struct flow *flow)
{
    g_autoptr(GByteArray) input = g_byte_array_new();

    for (;;) {
        AUTO(writer_clear) struct writer answer = { 0 };
        guint size = input->len < 2 ? 2 : 2 + (guint)(input->data[0] << 8 | input->data[1]);

        if (input->len < size) {
            if (!flow_read(flow, flow->guest, input, wait_for_ms(TCP_IDLE_MS)))
                return;
            continue;
        }
        writer_extend(&answer, 2);
        dns_resolve(flow->network, input->data + 2, size - 2, NS_MAXMSG, &answer);
        answer.data[0] = (uint8_t)((answer.size - 2) >> 8);
        answer.data[1] = (uint8_t)(answer.size - 2);
        if (answer.size == 2 || !flow_answer(flow, answer.data, answer.size))
            return;
        g_byte_array_remove_range(input, 0, size);
    }
}
