#include "image/unpacker/channel.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/socket.h"

#include <sys/param.h>

enum { FLUSH_BYTES = 64 * 1024 };

static void send_bytes(struct channel *channel, const void *data, size_t size)
{
    channel->closed = channel->closed || io_write_all(channel->socket, data, size) < 0;
}

void channel_flush(struct channel *channel)
{
    send_bytes(channel, channel->records.data, channel->records.size);
    channel->records.size = 0;
}

void channel_put(struct channel *channel, enum unpack_record type, const void *fields, size_t size)
{
    bool is_large = size >= FLUSH_BYTES;

    put_u8(&channel->records, (uint8_t)type);
    put_u32(&channel->records, (uint32_t)size);
    put_raw(&channel->records, fields, is_large ? 0 : size);
    if (is_large || channel->records.size >= FLUSH_BYTES)
        channel_flush(channel);
    if (is_large)
        send_bytes(channel, fields, size);
}

void channel_put_data(struct channel *channel, const void *data, size_t size)
{
    for (size_t done = 0; done < size; done += UNPACK_BLOCK_BYTES)
        channel_put(channel, RECORD_DATA, (const char *)data + done,
                    MIN(size - done, UNPACK_BLOCK_BYTES));
}

bool channel_await_job(struct channel *channel)
{
    struct error ignored;

    channel_flush(channel);
    closep(&channel->file);
    return wait_fd(wait_until_hangup(-1), channel->socket, POLLIN, &ignored) == 0 &&
           socket_receive(channel->socket, &channel->job, sizeof(channel->job), &channel->file) ==
               sizeof(channel->job);
}

uint64_t channel_skip(struct channel *channel, uint64_t size)
{
    size = channel->file < 0 ? 0 : MIN(size, channel->job.size);
    channel->job.offset += size;
    channel->job.size -= size;
    return size;
}

static ssize_t ask_for_input(struct channel *channel)
{
    uint32_t size = 0;

    channel_put(channel, RECORD_NEEDS_INPUT, NULL, 0);
    channel_flush(channel);
    if (io_read_all(channel->socket, &size, sizeof(size)) != sizeof(size))
        return 0;
    if (size == 0)
        channel->job.size = 0;
    return io_read_all(channel->socket, channel->block, MIN(size, UNPACK_BLOCK_BYTES));
}

/* The records so far go out first, since the daemon may need no more than those. */
ssize_t channel_read(struct channel *channel)
{
    if (channel->closed || channel->job.size == 0)
        return 0;
    if (channel->file < 0)
        return ask_for_input(channel);
    channel_flush(channel);

    ssize_t count =
        io_pread_all(channel->file, channel->block, MIN(channel->job.size, UNPACK_BLOCK_BYTES),
                     (off_t)channel->job.offset);
    channel_skip(channel, (uint64_t)MAX(count, 0));
    return count;
}
