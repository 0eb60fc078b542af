#include "net/stack/frames.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <string.h>
#include <sys/param.h>

enum {
    ARP_BYTES = 28,
    IP_BYTES = 20,
    IP_PLAIN = 0x45,
    IP_FLAGS_OFFSET = 6,
    IP_PROTOCOL_OFFSET = 9
};

bool frames_wanted(const uint8_t *frame, size_t size)
{
    if (size < FRAMES_HEADER_BYTES + IP_BYTES || size > FRAMES_MAX_BYTES)
        return false;

    const uint8_t *packet = frame + FRAMES_HEADER_BYTES;
    int type = packet[-2] << 8 | packet[-1];
    if (type == ETHERTYPE_ARP)
        return size >= FRAMES_HEADER_BYTES + ARP_BYTES;
    return type == ETHERTYPE_IP && packet[0] == IP_PLAIN &&
           ((packet[IP_FLAGS_OFFSET] << 8 | packet[IP_FLAGS_OFFSET + 1]) & ~IP_DF) == 0 &&
           (packet[IP_PROTOCOL_OFFSET] == IPPROTO_TCP || packet[IP_PROTOCOL_OFFSET] == IPPROTO_UDP);
}

void frames_split(struct frames_stream *stream, void (*deliver)(const uint8_t *frame, size_t size))
{
    size_t at = 0;

    for (uint32_t length;;) {
        size_t skipped = MIN(stream->skip, stream->size - at);

        stream->skip -= skipped;
        at += skipped;
        if (stream->size - at < FRAMES_PREFIX_BYTES)
            break;
        memcpy(&length, stream->bytes + at, sizeof(length));
        length = ntohl(length);
        if (length <= FRAMES_MAX_BYTES && length > stream->size - at - FRAMES_PREFIX_BYTES)
            break;
        at += FRAMES_PREFIX_BYTES;
        if (frames_wanted(stream->bytes + at, length))
            deliver(stream->bytes + at, length);
        stream->skip = length;
    }
    memmove(stream->bytes, stream->bytes + at, stream->size - at);
    stream->size -= at;
}
