#include "guest/agent/output.h"

#include "base/scope.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>

static size_t room(const struct output *output, bool has_readers)
{
    uint64_t read = MAX(MAX(output->taken, output->lead), output->oldest);
    uint64_t owed = has_readers ? output->total - read : 0;

    return OUTPUT_LOG_BYTES - MIN(owed, OUTPUT_LOG_BYTES);
}

bool output_has_room(const struct output *output, bool has_readers)
{
    return room(output, has_readers) > 0;
}

static void grow(struct output *output)
{
    size_t capacity = output->capacity ? 2 * output->capacity : OUTPUT_LOG_BYTES;
    uint8_t *ring = mmap(NULL, capacity, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (ring == MAP_FAILED)
        return;
    /* Otherwise neighbouring logs would be merged into huge pages, and copied by each fork(2). */
    madvise(ring, capacity, MADV_NOHUGEPAGE);
    madvise(ring, capacity, MADV_DONTFORK);
    if (output->capacity) {
        for (uint64_t offset = output->oldest, size; offset < output->total; offset += size) {
            size_t from = offset % output->capacity;

            size = MIN(output->total - offset, output->capacity - from);
            memcpy(ring + offset % capacity, output->ring + from, size);
        }
        munmap(output->ring, output->capacity);
    }
    output->ring = ring;
    output->capacity = capacity;
}

void output_fill(struct output *output, bool has_readers)
{
    uint64_t unread = has_readers ? output->total - MAX(output->taken, output->oldest) : 0;

    if (output->fd < 0 || !output_has_room(output, has_readers))
        return;
    if (!output->capacity || (unread == output->capacity && unread < OUTPUT_LOG_MAX_BYTES))
        grow(output);
    if (!output->capacity)
        return;

    size_t at = output->total % output->capacity;
    size_t size = MIN(room(output, has_readers), output->capacity - at);
    if (unread < output->capacity)
        size = MIN(size, output->capacity - unread);

    ssize_t count = read(output->fd, output->ring + at, size);
    if (count > 0)
        output->total += (uint64_t)count;
    else if (count == 0 || errno != EAGAIN)
        closep(&output->fd);
    if (output->total - output->oldest > output->capacity)
        output->oldest = output->total - output->capacity;
}

void output_mark_end(struct output *output)
{
    int unread = 0;

    if (output->fd >= 0)
        ioctl(output->fd, FIONREAD, &unread);
    output->end_mark = output->total + (uint64_t)unread;
}

uint64_t output_put(const struct output *output, uint64_t offset, size_t max_bytes,
                    struct writer *reply)
{
    uint64_t start = MIN(MAX(offset, output->oldest), output->total);
    size_t at = output->capacity ? start % output->capacity : 0;
    size_t size = MIN(MIN(output->total - start, max_bytes), output->capacity - at);

    put_u64(reply, start);
    put_bytes(reply, size ? output->ring + at : NULL, size);
    put_u64(reply, output->total);
    return start + size;
}

void output_drop_log(struct output *output)
{
    if (output->ring)
        munmap(output->ring, output->capacity);
    output->ring = NULL;
    output->capacity = 0;
    output->oldest = output->total;
}

static struct reader_position *find_reader(struct readers *readers, uint64_t key)
{
    for (size_t i = 0; i < readers->count; i++)
        if (readers->all[i].key == key)
            return &readers->all[i];
    return NULL;
}

static void update_taken(const struct readers *readers, struct output outputs[STREAM_COUNT])
{
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        outputs[stream].taken = outputs[stream].total;
        for (size_t i = 0; i < readers->count; i++)
            outputs[stream].taken = MIN(outputs[stream].taken, readers->all[i].taken[stream]);
    }
}

void readers_advance(struct readers *readers, uint64_t key, const uint64_t offsets[STREAM_COUNT],
                     struct output outputs[STREAM_COUNT])
{
    struct reader_position *position = find_reader(readers, key);

    if (key && !position && readers->count < READERS_MAX) {
        position = &readers->all[readers->count++];
        position->key = key;
    }
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        uint64_t offset = MIN(offsets[stream], outputs[stream].total);

        outputs[stream].lead = MAX(outputs[stream].lead, offset);
        if (position)
            position->taken[stream] = offset;
    }
    update_taken(readers, outputs);
}

void readers_release(struct readers *readers, uint64_t key, struct output outputs[STREAM_COUNT])
{
    struct reader_position *position = find_reader(readers, key);

    if (position)
        *position = readers->all[--readers->count];
    update_taken(readers, outputs);
}
