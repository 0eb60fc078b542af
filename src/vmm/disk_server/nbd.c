/*
 * The protocol is described in the NBD project's doc/proto.md. A socket pair has one export and one
 * client, so this uses the oldstyle handshake, in which the client says nothing, and simple
 * replies.
 */
#include "vmm/disk_server/nbd.h"

#include "proto/frame.h"

#include <endian.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define OLDSTYLE_MAGIC UINT64_C(0x00420281861253)

enum {
    REQUEST_MAGIC = 0x25609513,
    REPLY_MAGIC = 0x67446698,
    GREETING_ZEROS = 124,
    BUFFER_BYTES = NBD_REPLY_BYTES + NBD_MAX_DATA_BYTES,
};

enum { HAS_FLAGS = 1 << 0, SEND_FLUSH = 1 << 2, SEND_TRIM = 1 << 5, SEND_WRITE_ZEROES = 1 << 6 };
enum { CMD_READ, CMD_WRITE, CMD_DISC, CMD_FLUSH, CMD_TRIM, CMD_WRITE_ZEROES = 6 };

struct request {
    uint32_t magic;
    uint16_t command;
    uint64_t cookie;
    uint64_t offset;
    uint32_t size;
};

int nbd_greet(struct nbd *nbd, uint64_t disk_bytes)
{
    AUTO(writer_clear) struct writer greeting = { 0 };

    put_raw(&greeting, "NBDMAGIC", strlen("NBDMAGIC"));
    put_u64(&greeting, OLDSTYLE_MAGIC);
    put_u64(&greeting, disk_bytes);
    put_u32(&greeting, HAS_FLAGS | SEND_FLUSH | SEND_TRIM | SEND_WRITE_ZEROES);
    memset(writer_extend(&greeting, GREETING_ZEROS), 0, GREETING_ZEROS);
    return send(nbd->socket, greeting.data, greeting.size, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -1
                                                                                            : 0;
}

/* Flags are ignored. The only one on offer is NO_HOLE, and a hole reads as zeros too. */
static struct request parse(const uint8_t *bytes)
{
    struct reader reader = { .data = bytes, .size = NBD_REQUEST_BYTES };
    struct request request;

    request.magic = get_u32(&reader);
    request.command = (uint16_t)get_u32(&reader);
    request.cookie = get_u64(&reader);
    request.offset = get_u64(&reader);
    request.size = get_u32(&reader);
    return request;
}

static bool has_data(const struct request *request)
{
    return request->command == CMD_READ || request->command == CMD_WRITE;
}

static void hang_up(struct nbd *nbd)
{
    closep(&nbd->socket);
    nbd->received = nbd->reply_bytes = 0;
}

/* Returns whether `size` more bytes have arrived. */
static bool receive(struct nbd *nbd, uint8_t *to, size_t size)
{
    ssize_t count = recv(nbd->socket, to, size, MSG_DONTWAIT);

    if (count > 0)
        nbd->received += (size_t)count;
    else if (count == 0 || errno != EAGAIN)
        hang_up(nbd);
    return count == (ssize_t)size;
}

/* Only the pages that a request touches take memory. */
static bool ensure_buffer(struct nbd *nbd)
{
    void *buffer = nbd->buffer ? nbd->buffer
                               : mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    nbd->buffer = buffer == MAP_FAILED ? NULL : buffer;
    return nbd->buffer;
}

/* Returns whether the request, with a write's data, is whole. */
static bool receive_request(struct nbd *nbd, struct request *request)
{
    if (nbd->received < NBD_REQUEST_BYTES &&
        !receive(nbd, nbd->request + nbd->received, NBD_REQUEST_BYTES - nbd->received))
        return false;

    *request = parse(nbd->request);
    if (request->magic != REQUEST_MAGIC || request->command == CMD_DISC ||
        (has_data(request) && request->size > NBD_MAX_DATA_BYTES) || !ensure_buffer(nbd)) {
        hang_up(nbd);
        return false;
    }

    size_t done = nbd->received - NBD_REQUEST_BYTES;
    return request->command != CMD_WRITE || done == request->size ||
           receive(nbd, nbd->buffer + NBD_REPLY_BYTES + done, request->size - done);
}

static int obey(struct qcow2_chain *chain, const struct request *request, uint8_t *data)
{
    uint64_t disk_bytes = chain ? qcow2_chain_size(chain) : 0;

    errno = EINVAL;
    if (!chain || request->offset > disk_bytes || request->size > disk_bytes - request->offset)
        return -1;
    switch (request->command) {
    case CMD_READ:
        return qcow2_chain_read(chain, request->offset, data, request->size);
    case CMD_WRITE:
        return qcow2_chain_write(chain, request->offset, data, request->size);
    case CMD_FLUSH:
        return qcow2_chain_flush(chain);
    case CMD_TRIM:
        return qcow2_chain_discard(chain, request->offset, request->size);
    case CMD_WRITE_ZEROES:
        return qcow2_chain_zero(chain, request->offset, request->size);
    default:
        return -1;
    }
}

/* NBD's error numbers are Linux's, but it has only a few of them. */
static uint32_t wire_error(int errnum)
{
    if (errnum == ENOSPC || errnum == EDQUOT || errnum == EFBIG)
        return ENOSPC;
    return errnum == EINVAL ? EINVAL : EIO;
}

static void answer(struct nbd *nbd, struct qcow2_chain *chain, const struct request *request)
{
    uint32_t error =
        obey(chain, request, nbd->buffer + NBD_REPLY_BYTES) < 0 ? wire_error(errno) : 0;
    const uint64_t header[] = { htobe64((uint64_t)REPLY_MAGIC << 32 | error),
                                htobe64(request->cookie) };

    memcpy(nbd->buffer, header, sizeof(header));
    nbd->reply_bytes =
        NBD_REPLY_BYTES + (request->command == CMD_READ && !error ? request->size : 0);
    nbd->received = nbd->sent = 0;
}

static void send_reply(struct nbd *nbd)
{
    ssize_t count = send(nbd->socket, nbd->buffer + nbd->sent, nbd->reply_bytes - nbd->sent,
                         MSG_DONTWAIT | MSG_NOSIGNAL);

    if (count < 0 && errno != EAGAIN)
        hang_up(nbd);
    else if (count > 0 && (nbd->sent += (size_t)count) == nbd->reply_bytes)
        nbd->reply_bytes = 0;
}

short nbd_events(const struct nbd *nbd)
{
    return nbd->reply_bytes ? POLLOUT : POLLIN;
}

void nbd_serve(struct nbd *nbd, struct qcow2_chain *chain)
{
    struct request request;

    if (!nbd->reply_bytes && receive_request(nbd, &request))
        answer(nbd, chain, &request);
    if (nbd->reply_bytes)
        send_reply(nbd);
}

bool nbd_can_trim(const struct nbd *nbd)
{
    return nbd->buffer && !nbd->received && !nbd->reply_bytes;
}

void nbd_trim(struct nbd *nbd)
{
    if (nbd_can_trim(nbd))
        munmap(TAKE(nbd->buffer), BUFFER_BYTES);
}
