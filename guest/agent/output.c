#include "agent/output.h"

#include "base/scope.h"
#include "proto/protocol.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>

static size_t room(const struct output *output, bool held)
{
    uint64_t owed = held ? output->total - MAX(output->taken, output->oldest) : 0;

    return OUTPUT_LOG_BYTES - owed;
}

bool output_has_room(const struct output *output, bool held)
{
    return room(output, held) > 0;
}

void output_fill(struct output *output, bool held)
{
    size_t at = output->total % OUTPUT_LOG_BYTES;
    size_t size = MIN(room(output, held), OUTPUT_LOG_BYTES - at);

    if (output->fd < 0 || size == 0)
        return;
    if (!output->ring) {
        uint8_t *ring = mmap(NULL, OUTPUT_LOG_BYTES, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (ring == MAP_FAILED)
            return;
        /* Neighbouring logs would otherwise be merged into huge pages, and copied by each fork. */
        madvise(ring, OUTPUT_LOG_BYTES, MADV_NOHUGEPAGE);
        madvise(ring, OUTPUT_LOG_BYTES, MADV_DONTFORK);
        output->ring = ring;
    }

    ssize_t count = read(output->fd, output->ring + at, size);
    if (count > 0)
        output->total += (uint64_t)count;
    else if (count == 0 || errno != EAGAIN)
        closep(&output->fd);
    if (output->total - output->oldest > OUTPUT_LOG_BYTES)
        output->oldest = output->total - OUTPUT_LOG_BYTES;
}

void output_mark_end(struct output *output)
{
    int unread = 0;

    if (output->fd >= 0)
        ioctl(output->fd, FIONREAD, &unread);
    output->end_mark = output->total + (uint64_t)unread;
}

uint64_t output_put(const struct output *output, uint64_t offset, struct writer *reply)
{
    uint64_t start = MIN(MAX(offset, output->oldest), output->total);
    size_t at = start % OUTPUT_LOG_BYTES;
    size_t size = MIN(MIN(output->total - start, PROTOCOL_CHUNK_BYTES), OUTPUT_LOG_BYTES - at);

    put_u64(reply, start);
    put_bytes(reply, size ? output->ring + at : NULL, size);
    put_u64(reply, output->total);
    return start + size;
}

void output_drop_log(struct output *output)
{
    if (output->ring)
        munmap(output->ring, OUTPUT_LOG_BYTES);
    output->ring = NULL;
    output->oldest = output->total;
}
