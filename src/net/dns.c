#include "net/dns.h"

#include <arpa/nameser.h>

enum {
    FLAG_ANSWER = 0x8000,
    FLAGS_OPCODE = 0x7800,
    FLAG_RECURSE = 0x0100,
    FLAG_CAN_RECURSE = 0x0080,
    POINTER_TO_QUESTION = 0xc000 | DNS_HEADER_BYTES,
    TTL_S = 30,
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
