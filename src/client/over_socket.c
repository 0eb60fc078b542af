#include "client/over_socket.h"

#include "base/scope.h"
#include "base/socket.h"
#include "net/http.h"

#include <fcntl.h>
#include <sys/socket.h>

#define LINE_END "\r\n"

enum {
    TICK_MS = 1000,
    CONNECT_RETRY_MS = 5,
    /* Over the longest head, and under the size for which malloc makes a mapping. */
    BUFFER_BYTES = HTTP_HEAD_MAX_BYTES + 32 * 1024,
};

struct transfer {
    struct http_exchange *exchange;
    int socket;
    uint64_t bytes;               /* Of the upload and of the reply's body, so far. */
    enum exchange_result failure; /* What a failure of the present step means. */

    GString *output;
    size_t sent; /* Of `output`. */
    /* An upload waits for "100 Continue", so a refusal leaves its descriptor unread. */
    enum { UPLOAD_NONE, UPLOAD_WAITING, UPLOAD_SENDING } upload;
    bool unread;    /* The daemon closed the connection before it had read all that was sent. */
    bool committed; /* A reply or the upload has begun, so the request cannot be made again. */
    bool closes;    /* The connection is of no use after this exchange. */

    char *buffer; /* Has BUFFER_BYTES. */
    size_t buffered;
    struct http_body body; /* Valid once the exchange has its status. */
};

static void transfer_clear(struct transfer *transfer)
{
    g_string_free(transfer->output, TRUE);
    g_free(transfer->buffer);
}

static GString *format_request(const struct http_exchange *exchange)
{
    GString *request = g_string_new(NULL);

    g_string_printf(request, "%s %s HTTP/1.1" LINE_END "Host: ramet" LINE_END, exchange->method,
                    exchange->path);
    for (guint i = 0; i < exchange->headers->len; i++)
        g_string_append(g_string_append(request, exchange->headers->pdata[i]), LINE_END);
    if (exchange->upload > 0)
        g_string_append(request,
                        "Transfer-Encoding: chunked" LINE_END "Expect: 100-continue" LINE_END);
    else if (exchange->body->len > 0)
        g_string_append_printf(request, "Content-Length: %u" LINE_END, exchange->body->len);
    g_string_append(request, LINE_END);
    return g_string_append_len(request, (const char *)exchange->body->data, exchange->body->len);
}

static bool has_output(const struct transfer *transfer)
{
    return transfer->sent < transfer->output->len;
}

static void stop_sending(struct transfer *transfer)
{
    transfer->closes |= has_output(transfer) || transfer->upload != UPLOAD_NONE;
    transfer->sent = transfer->output->len;
    transfer->upload = UPLOAD_NONE;
}

/* A failure only ends the sending, since a reply that gives the reason may be waiting. */
static void send_output(struct transfer *transfer)
{
    ssize_t count = send(transfer->socket, transfer->output->str + transfer->sent,
                         transfer->output->len - transfer->sent, MSG_NOSIGNAL);

    if (count >= 0) {
        transfer->sent += (size_t)count;
    } else if (errno != EAGAIN && errno != EINTR) {
        transfer->unread = true;
        stop_sending(transfer);
        shutdown(transfer->socket, SHUT_WR);
    }
}

/* Makes the upload's next chunk the output. The chunk at its end is empty. */
static int read_upload(struct transfer *transfer, struct error *err)
{
    enum { SIZE_LINE_BYTES = sizeof("00000000" LINE_END) - 1 };
    GString *chunk = g_string_set_size(transfer->output, SIZE_LINE_BYTES + BUFFER_BYTES);
    char size_line[SIZE_LINE_BYTES + 1];
    ssize_t count = read(transfer->exchange->upload, chunk->str + SIZE_LINE_BYTES, BUFFER_BYTES);

    transfer->sent = 0;
    transfer->committed = true;
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
        g_string_truncate(chunk, 0);
        return 0;
    }
    if (count < 0) {
        transfer->failure = EXCHANGE_ABORTED;
        return error_sys(err, errno, "read what is to be sent");
    }
    g_snprintf(size_line, sizeof(size_line), "%08x" LINE_END, (unsigned)count);
    memcpy(chunk->str, size_line, SIZE_LINE_BYTES);
    g_string_append(g_string_truncate(chunk, SIZE_LINE_BYTES + (size_t)count), LINE_END);
    transfer->bytes += (uint64_t)count;
    if (count == 0)
        transfer->upload = UPLOAD_NONE;
    return 0;
}

static void begin_upload(struct transfer *transfer)
{
    if (transfer->upload == UPLOAD_WAITING)
        transfer->upload = UPLOAD_SENDING;
}

/* Both return the bytes that they used, or 0 if more are needed. */
static ssize_t take_head(struct transfer *transfer, const char *data, size_t size,
                         struct error *err)
{
    AUTO(http_head_clear) struct http_head head = { 0 };
    ssize_t used = http_parse_head((const uint8_t *)data, size, &head);
    guint64 status;

    if (used == 0)
        return 0;
    if (used < 0 || !g_str_has_prefix(head.words[0], "HTTP/1.") ||
        !g_ascii_string_to_unsigned(head.words[1], 10, 100, 599, &status, NULL) ||
        !http_body_begin(&transfer->body, &head, /* is_request: */ false))
        return error_set(err, ERROR_UNAVAILABLE, "the reply is not HTTP");
    if (status < 300)
        begin_upload(transfer);
    else
        stop_sending(transfer);
    if (status < 200)
        return used;

    const char *connection = http_header(&head, "connection");
    if (status == 204 || status == 304)
        transfer->body.state = BODY_DONE;
    transfer->closes |= connection && g_ascii_strcasecmp(connection, "close") == 0;
    transfer->exchange->status = (int)status;
    transfer->exchange->next_token = g_strdup(http_header(&head, NEXT_TOKEN_HEADER));
    return used;
}

static ssize_t take_body(struct transfer *transfer, const char *data, size_t size,
                         struct error *err)
{
    const struct http_exchange *exchange = transfer->exchange;
    bool is_content = http_body_is_in_content(&transfer->body);
    ssize_t used = http_body_next(&transfer->body, (const uint8_t *)data, size);

    if (used < 0)
        return error_set(err, ERROR_UNAVAILABLE, "the reply has a malformed chunk");
    if (used == 0 || !is_content)
        return used;
    transfer->bytes += (uint64_t)used;
    if (exchange->receive(exchange->data, data, (size_t)used, err) == 0)
        return used;
    transfer->failure = EXCHANGE_ABORTED;
    return -1;
}

static int take_end(struct transfer *transfer, struct error *err)
{
    if (!transfer->exchange->status || transfer->body.state != BODY_UNTIL_CLOSE)
        return error_set(err, ERROR_UNAVAILABLE, "it was closed before the %s",
                         transfer->exchange->status ? "reply's end" : "reply");
    transfer->body.state = BODY_DONE;
    transfer->closes = true;
    return 0;
}

static int receive_input(struct transfer *transfer, struct error *err)
{
    ssize_t count = recv(transfer->socket, transfer->buffer + transfer->buffered,
                         BUFFER_BYTES - transfer->buffered, 0);

    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    transfer->unread |= count < 0 && errno == ECONNRESET;
    if (count <= 0)
        return take_end(transfer, err);
    transfer->committed = true;

    const char *rest = transfer->buffer;
    size_t left = transfer->buffered + (size_t)count;
    ssize_t used;
    while ((used = (transfer->exchange->status ? take_body : take_head)(transfer, rest, left,
                                                                        err)) > 0) {
        rest += used;
        left -= (size_t)used;
    }
    memmove(transfer->buffer, rest, left);
    transfer->buffered = left;
    return (int)used;
}

/* Sends and receives at once, because the daemon may answer while an upload goes on. */
static int step(struct transfer *transfer, struct error *err)
{
    const struct http_exchange *exchange = transfer->exchange;

    if (exchange->progress(exchange->data, transfer->bytes, err) < 0) {
        transfer->failure = EXCHANGE_ABORTED;
        return -1;
    }
    if (has_output(transfer))
        send_output(transfer);

    bool reads_upload = transfer->upload == UPLOAD_SENDING && !has_output(transfer);
    struct pollfd fds[] = {
        { .fd = transfer->socket, .events = has_output(transfer) ? POLLIN | POLLOUT : POLLIN },
        { .fd = reads_upload ? exchange->upload : -1, .events = POLLIN },
    };
    int ready = poll(fds, COUNT_OF(fds), TICK_MS);

    if (ready < 0 && errno != EINTR)
        return error_sys(err, errno, "poll");
    if (ready == 0)
        begin_upload(transfer); /* A proxy need not send "100 Continue". */
    if (fds[1].revents && read_upload(transfer, err) < 0)
        return -1;
    return fds[0].revents & ~POLLOUT ? receive_input(transfer, err) : 0;
}

/* Sets `*repeatable` after a failure if the daemon cannot have acted on the request. */
static enum exchange_result attempt(struct http_exchange *exchange, int *socket, bool *repeatable,
                                    struct error *err)
{
    AUTO(transfer_clear)
    struct transfer transfer = {
        .exchange = exchange,
        .socket = *socket,
        .failure = EXCHANGE_BROKEN,
        .output = format_request(exchange),
        .upload = exchange->upload > 0 ? UPLOAD_WAITING : UPLOAD_NONE,
        .buffer = g_malloc(BUFFER_BYTES),
    };

    while (!exchange->status || transfer.body.state != BODY_DONE) {
        if (step(&transfer, err) < 0) {
            *repeatable = transfer.unread && !transfer.committed;
            closep(socket);
            return transfer.failure;
        }
    }
    stop_sending(&transfer);
    if (transfer.closes || transfer.buffered > 0)
        closep(socket);
    return EXCHANGE_DONE;
}

/* EAGAIN means that the listener's queue is full. */
static int connect_in_time(const char *path, struct error *err)
{
    struct wait wait = wait_for_ms(EXCHANGE_CONNECT_TIMEOUT_MS);
    int socket;

    while ((socket = socket_connect(AT_FDCWD, path, err)) < 0) {
        if (err->errnum != EAGAIN || clock_monotonic_ms() > wait.deadline_ms)
            return error_set(err, ERROR_UNAVAILABLE, "%s",
                             err->errnum ? strerror(err->errnum) : err->message);
        g_usleep(CONNECT_RETRY_MS * G_TIME_SPAN_MILLISECOND);
    }
    return socket;
}

enum exchange_result exchange_over_socket(struct http_exchange *exchange, const char *path,
                                          int *socket, struct error *err)
{
    bool repeatable = false;

    /* The daemon may have closed the earlier connection, as it does with an idle one. */
    if (*socket >= 0) {
        enum exchange_result result = attempt(exchange, socket, &repeatable, err);
        if (!repeatable)
            return result;
    }
    *socket = connect_in_time(path, err);
    return *socket < 0 ? EXCHANGE_UNREACHABLE : attempt(exchange, socket, &repeatable, err);
}
