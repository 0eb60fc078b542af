#include "base/byte_stream.h"

#include "base/scope.h"
#include "base/wait.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

enum { BLOCK_BYTES = 64 * 1024 };

static ssize_t plain_result(ssize_t count)
{
    if (count < 0 && errno == EAGAIN)
        return 0;
    return count > 0 ? count : -1;
}

static ssize_t plain_send(const struct byte_stream *byte_stream, const void *data, size_t size)
{
    return plain_result(send(byte_stream->fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL));
}

static ssize_t plain_receive(const struct byte_stream *byte_stream, void *data, size_t size)
{
    return plain_result(recv(byte_stream->fd, data, size, MSG_DONTWAIT));
}

struct byte_stream byte_stream_plain(int fd)
{
    return (struct byte_stream){ .fd = fd, .send = plain_send, .receive = plain_receive };
}

ssize_t byte_stream_read(const struct byte_stream *byte_stream, GByteArray *out)
{
    guint had = out->len;

    g_byte_array_set_size(out, had + BLOCK_BYTES);
    ssize_t count = byte_stream->receive(byte_stream, out->data + had, BLOCK_BYTES);
    g_byte_array_set_size(out, had + (guint)MAX(count, 0));
    return count;
}

/* Keepalives cover only a connection with nothing in flight, and TCP would retry for minutes. */
bool byte_stream_has_fallen_silent(const struct byte_stream *byte_stream)
{
    struct tcp_info info;

    return getsockopt(byte_stream->fd, IPPROTO_TCP, TCP_INFO, &info,
                      &(socklen_t){ sizeof(info) }) == 0 &&
           (info.tcpi_retransmits > 0 || info.tcpi_probes > 1) &&
           info.tcpi_last_ack_recv > BYTE_STREAM_SILENCE_MS;
}

/*
 * Reads into `pending` if that is empty, and otherwise writes from it. The two never overlap,
 * because TLS needs a write that blocked to be repeated with the same bytes.
 */
static ssize_t step(const struct byte_stream *from, GByteArray *pending,
                    const struct byte_stream *to)
{
    if (pending->len == 0)
        return byte_stream_read(from, pending);

    ssize_t count = to->send(to, pending->data, pending->len);
    g_byte_array_remove_range(pending, 0, count < 0 ? pending->len : (guint)count);
    return count;
}

static short events_for(bool reading, bool writing)
{
    return (short)((reading ? POLLIN : 0) | (writing ? POLLOUT : 0));
}

void byte_stream_join(struct byte_stream client, struct byte_stream server, GByteArray *first)
{
    g_autoptr(GByteArray) inward = g_byte_array_new();
    struct error err;

    for (bool sending = true;;) {
        ssize_t out = step(&server, first, &client);
        ssize_t in = sending ? step(&client, inward, &server) : 0;

        if (out < 0)
            return;
        if (in < 0) {
            sending = false;
            shutdown(server.fd, SHUT_WR);
        }
        if (out != 0 || in != 0)
            continue;

        bool reading = sending && inward->len == 0;
        short wanted = events_for(first->len == 0, inward->len > 0);
        struct pollfd fds[] = {
            { .fd = client.fd, .events = events_for(reading, first->len > 0) },
            /*
             * A server that has closed would end every poll at once, so it is left out while its
             * data waits for the client.
             */
            { .fd = wanted ? server.fd : -1, .events = wanted },
        };
        if (wait_poll(wait_for_ms(1000), fds, COUNT_OF(fds), &err) < 0
                ? err.kind != ERROR_TIMEOUT || byte_stream_has_fallen_silent(&server)
                : !reading && (fds[0].revents & (POLLERR | POLLHUP)))
            return;
    }
}
