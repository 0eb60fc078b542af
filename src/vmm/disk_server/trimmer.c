#include "vmm/disk_server/trimmer.h"

#include "proto/trim.h"
#include "vmm/qcow2.h"

#include <limits.h>
#include <string.h>
#include <sys/param.h>

#define CLUSTER QCOW2_CLUSTER_BYTES

void trimmer_note_write(struct trimmer *trimmer, uint64_t offset, size_t size)
{
    for (uint64_t i = offset / CLUSTER; trimmer->written && i * CLUSTER < offset + size; i++)
        trimmer->written[i / CHAR_BIT] |= (uint8_t)(1U << i % CHAR_BIT);
}

/* Only clusters that lie wholly within the range are discarded. */
static int discard(const struct trimmer *trimmer, struct qcow2_chain *chain,
                   struct trim_range range)
{
    uint64_t end = (range.offset + range.size) / CLUSTER;

    for (uint64_t first = howmany(range.offset, CLUSTER), next; first < end; first = next + 1) {
        for (next = first; next < end && isclr(trimmer->written, next);)
            next++;
        if (qcow2_chain_discard(chain, first * CLUSTER, (next - first) * CLUSTER) < 0)
            return -1;
    }
    return 0;
}

/* The ranges must be in order, which bounds the work of a request by the disk's size. */
static bool is_valid(const struct trim_request *request, uint64_t disk_bytes)
{
    uint64_t end = 0;

    if (request->op != TRIM_RANGES || request->count > TRIM_MAX_RANGES)
        return false;
    for (const struct trim_range *range = request->ranges; range < request->ranges + request->count;
         range++) {
        if (range->offset < end || range->offset > disk_bytes ||
            range->size > disk_bytes - range->offset)
            return false;
        end = range->offset + range->size;
    }
    return true;
}

int trimmer_obey(struct trimmer *trimmer, struct qcow2_chain *chain, const void *data, size_t size)
{
    uint64_t disk_bytes = qcow2_chain_size(chain);
    struct trim_request request = { 0 };

    if (size == sizeof(request))
        memcpy(&request, data, size);
    if (request.op == TRIM_BEGIN) {
        free(trimmer->written);
        trimmer->written = calloc(howmany(disk_bytes, CLUSTER * CHAR_BIT), 1);
        return trimmer->written ? 0 : -1;
    }
    if (!is_valid(&request, disk_bytes)) {
        errno = EINVAL;
        return -1;
    }
    for (uint64_t i = 0; trimmer->written && i < request.count; i++)
        if (discard(trimmer, chain, request.ranges[i]) < 0)
            return -1;
    return 0;
}
