#include "net/exchange.h"

#include "net/redactor.h"

#define CONTINUE "HTTP/1.1 100 Continue\r\n\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define CLOSE "Connection: close\r\n"
#define WEBSOCKET "Connection: Upgrade\r\nUpgrade: websocket\r\n"

enum { HEAD_TIMEOUT_MS = 60 * 1000, QUIET_MS = 200 };

/* One request and its response. */
struct transfer {
    struct exchange *exchange;
    const struct forwarding *forwarding;

    GByteArray *to_server;
    bool has_body;
    bool sends_chunks;
    bool asks_upgrade;
    bool upload_failed;
    size_t sent;

    GByteArray *from_server;
    struct redactor *redactor; /* Has the response's content that has not been passed on yet. */
    int64_t flush_at_ms;       /* When all of that is passed on if no more comes, or 0. */
    uint64_t frame_left;       /* What is still to come of a WebSocket's frame. */
    GByteArray *to_guest;
    struct record_entry *entry; /* Set once the response has begun. */
    struct http_body response;
    bool receives_chunks; /* The guest does. */
    bool is_upgraded;
    bool server_goes_on;
    bool is_complete;
};

struct exchange exchange_begin(struct flow *flow)
{
    return (struct exchange){ .flow = flow,
                              .guest.fd = flow->guest,
                              .server.fd = -1,
                              .input = g_byte_array_new(),
                              .goes_on = true };
}

void exchange_end(struct exchange *exchange)
{
    struct flow *flow = exchange->flow;
    const struct wait wait = wait_for_ms(HEAD_TIMEOUT_MS);

    exchange_drop_server(exchange);
    stream_finish(&exchange->guest);
    /* Closing with a body unread would reset the connection before the guest has the response. */
    while (flow_read(flow, flow->guest, exchange->input, wait) &&
           clock_monotonic_ms() < wait.deadline_ms)
        g_byte_array_set_size(exchange->input, 0);
    stream_clear(&exchange->guest);
    http_head_clear(&exchange->head);
    g_byte_array_unref(exchange->input);
}

static ssize_t read_paced(struct exchange *exchange, struct stream *from, GByteArray *buffer)
{
    struct network *network = exchange->flow->network;
    struct pacer *pacer = from == &exchange->guest ? &network->outward : &network->inward;
    ssize_t count = stream_read(from, buffer, pacer_portion(pacer, FLOW_BLOCK_BYTES));

    flow_pace(exchange->flow, pacer, (size_t)MAX(count, 0));
    return count;
}

static bool await_guest(struct exchange *exchange, struct wait wait)
{
    struct error ignored;
    short events = exchange->guest.awaited;

    exchange->guest.awaited = 0;
    return wait_fd(wait, exchange->guest.fd, events, &ignored) == 0;
}

static void append(GByteArray *bytes, const char *text)
{
    g_byte_array_append(bytes, (const uint8_t *)text, (guint)strlen(text));
}

static void append_header(GByteArray *bytes, const char *name, const char *value)
{
    g_autofree char *line = g_strconcat(name, ": ", value, "\r\n", NULL);

    append(bytes, line);
}

void exchange_respond(struct exchange *exchange, int status, const char *content_type,
                      const char *text)
{
    g_autofree char *response = http_plain_response(status, content_type, text);
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    const struct wait wait = wait_for_ms(HEAD_TIMEOUT_MS);

    exchange->goes_on = false;
    exchange->guest.awaited = 0;
    append(bytes, response);
    while (stream_write(&exchange->guest, bytes) >= 0 && bytes->len && await_guest(exchange, wait))
        continue;
}

void exchange_refuse(struct exchange *exchange, const struct attempt *attempt, int status,
                     const char *why)
{
    bool by_policy = status == 403 && strcmp(attempt->protocol, "tcp") == 0;
    g_autofree char *text = g_strconcat(by_policy ? FLOW_DENIAL : "ramet's broker: ", why, NULL);

    record_add(exchange->flow->network->record, status < 500 ? ATTEMPT_DENIED : ATTEMPT_FAILED,
               attempt, why);
    exchange_respond(exchange, status, "text/plain", text);
}

bool exchange_next(struct exchange *exchange)
{
    const struct wait wait = wait_for_ms(HEAD_TIMEOUT_MS);
    struct http_head *head = &exchange->head;
    GByteArray *input = exchange->input;
    ssize_t size;

    if (!exchange->goes_on)
        return false;
    exchange->guest.awaited = 0;
    while ((size = http_parse_head(input->data, input->len, head)) == 0) {
        ssize_t count = read_paced(exchange, &exchange->guest, input);

        if (count < 0 || (count == 0 && !await_guest(exchange, wait)))
            return false;
    }
    if (size < 0 || !http_is_plain_request(head) || !http_body_begin(&exchange->body, head, true)) {
        exchange_refuse(exchange, &(struct attempt){ .protocol = "broker", .name = "" }, 400,
                        "it is no plain HTTP request");
        return false;
    }
    g_byte_array_remove_range(input, 0, (guint)size);
    return !exchange->flow->cut;
}

void exchange_drop_server(struct exchange *exchange)
{
    stream_clear(&exchange->server);
    flow_set_remote(exchange->flow, -1);
    exchange->is_reused = false;
}

bool exchange_has_server(struct exchange *exchange)
{
    g_autoptr(GByteArray) unasked = g_byte_array_new();

    if (exchange->server.fd < 0 || stream_read(&exchange->server, unasked, 1) != 0)
        exchange_drop_server(exchange);
    else
        exchange->is_reused = true;
    return exchange->is_reused;
}

/* Many servers read an underscore in a header's name as a hyphen. */
static char *fold_name(const char *name)
{
    return g_strdelimit(g_ascii_strdown(name, -1), "_", '-');
}

/*
 * Whether to drop a guest's header. Beside a secret, these could change the request's meaning, or
 * could get a response in an encoding in which the secret cannot be found and hidden.
 */
static bool is_withheld(const struct forwarding *forwarding, const char *name)
{
    static const char *const starts[] = {
        "accept-encoding",
        "forwarded",
        "x-forwarded-",
        "host",
        "x-host",
        "x-http-method",
        "x-original-",
        "x-rewrite-",
        "x-method-override",
        "sec-websocket-extensions",
    };
    g_autofree char *folded = forwarding->headers ? fold_name(name) : g_ascii_strdown(name, -1);
    const char *ours;
    const json_t *value;

    if (http_is_hop_header(folded) || strcmp(folded, "host") == 0 ||
        (forwarding->is_strict && (strchr(name, '_') || strcmp(folded, "authorization") == 0)))
        return true;
    for (size_t i = 0; forwarding->headers && i < COUNT_OF(starts); i++)
        if (g_str_has_prefix(folded, starts[i]))
            return true;
    json_object_foreach ((json_t *)forwarding->headers, ours, value) {
        g_autofree char *added = fold_name(ours);

        if (strcmp(folded, added) == 0)
            return true;
    }
    return false;
}

/*
 * A request with a body is the last on its connection. A server that left the body unread would
 * take it for the start of a request, and the next request's secret for that one's content.
 */
static void put_request_head(struct transfer *transfer)
{
    const struct forwarding *forwarding = transfer->forwarding;
    const struct http_head *head = &transfer->exchange->head;
    const char *length = http_header(head, "content-length");
    g_autofree char *line =
        g_strdup_printf("%s %s HTTP/1.1\r\n", head->words[0], forwarding->target);
    GByteArray *out = transfer->to_server;
    const char *name;
    const json_t *value;

    transfer->has_body = transfer->exchange->body.state != BODY_DONE;
    transfer->sends_chunks = transfer->has_body && !length;
    transfer->asks_upgrade = !transfer->has_body && http_has_value(head, "upgrade", "websocket");
    append(out, line);
    append_header(out, "Host", forwarding->host);
    for (int i = 0; i < head->count; i++)
        if (!is_withheld(forwarding, head->headers[i].name))
            append_header(out, head->headers[i].name, head->headers[i].value);
    json_object_foreach ((json_t *)forwarding->headers, name, value)
        append_header(out, name, json_string_value(value));
    if (length) {
        g_autofree char *plain = g_strdup_printf("%" PRIu64, transfer->exchange->body.left);

        append_header(out, "Content-Length", plain);
    }
    append(out, transfer->sends_chunks ? CHUNKED : "");
    append(out, transfer->has_body ? CLOSE : transfer->asks_upgrade ? WEBSOCKET : "");
    append(out, "\r\n");
}

/* Moves a body's content from `input` to `content`. Returns false if the body is malformed. */
static bool take_content(struct http_body *body, GByteArray *input, GByteArray *content)
{
    size_t used = 0;
    ssize_t size = 0;

    while (used < input->len) {
        bool is_content = http_body_is_in_content(body);

        size = http_body_next(body, input->data + used, input->len - used);
        if (size <= 0)
            break;
        if (is_content)
            g_byte_array_append(content, input->data + used, (guint)size);
        used += (size_t)size;
    }
    g_byte_array_remove_range(input, 0, (guint)used);
    return size >= 0;
}

/* Moves the first `size` bytes of `content` to `out`. */
static void put_content(GByteArray *content, size_t size, bool as_chunk, bool is_last,
                        GByteArray *out)
{
    char line[sizeof("ffffffffffffffff\r\n")];

    g_snprintf(line, sizeof(line), "%zx\r\n", size);
    append(out, as_chunk && size ? line : "");
    g_byte_array_append(out, content->data, (guint)size);
    append(out, as_chunk && size ? "\r\n" : "");
    append(out, as_chunk && is_last ? "0\r\n\r\n" : "");
    g_byte_array_remove_range(content, 0, (guint)size);
}

/* This and pass_response return -1 on a failure, 0 if they must wait, and otherwise more. */
static ssize_t pass_request(struct transfer *transfer)
{
    struct exchange *exchange = transfer->exchange;
    guint before = exchange->input->len;

    if (transfer->upload_failed)
        return 0;
    if (transfer->to_server->len) {
        ssize_t count = stream_write(&exchange->server, transfer->to_server);

        /* A server that stops reading may still have an answer for the guest. */
        transfer->upload_failed = count < 0;
        return count != 0;
    }
    if (exchange->body.state == BODY_DONE)
        return 0;

    g_autoptr(GByteArray) content = g_byte_array_new();
    if (!take_content(&exchange->body, exchange->input, content))
        return -1;
    if (exchange->input->len == before)
        return read_paced(exchange, &exchange->guest, exchange->input);
    if (transfer->entry)
        flow_count(transfer->exchange->flow, transfer->entry, content->len, 0);
    else
        transfer->sent += content->len;
    put_content(content, content->len, transfer->sends_chunks, exchange->body.state == BODY_DONE,
                transfer->to_server);
    return 1;
}

/* A response of unknown length is chunked for HTTP/1.1, so that the guest can detect truncation. */
static bool choose_framing(struct transfer *transfer, const struct http_head *head)
{
    struct exchange *exchange = transfer->exchange;
    const struct http_head *request = &exchange->head;
    const char *status = head->words[1];
    bool is_modern = strcmp(request->words[2], "HTTP/1.1") == 0;

    transfer->is_upgraded = strcmp(status, "101") == 0;
    if (transfer->is_upgraded) {
        exchange->body = transfer->response = (struct http_body){ .state = BODY_UNTIL_CLOSE };
        return transfer->asks_upgrade && http_has_value(head, "upgrade", "websocket");
    }
    if (strcmp(request->words[0], "HEAD") != 0 && strcmp(status, "204") != 0 &&
        strcmp(status, "304") != 0 && !http_body_begin(&transfer->response, head, false))
        return false;
    transfer->receives_chunks = is_modern && transfer->response.state != BODY_DONE &&
                                transfer->response.state != BODY_COUNTED;
    transfer->server_goes_on = !transfer->has_body && strcmp(head->words[0], "HTTP/1.1") == 0 &&
                               !http_has_value(head, "connection", "close");
    exchange->goes_on =
        exchange->guest.tls && is_modern && !http_has_value(request, "connection", "close");
    return true;
}

/* Alt-Svc is dropped because it would lead the guest past the daemon, as to HTTP/3. */
static void put_response_head(struct transfer *transfer, const struct http_head *head)
{
    g_autofree char *line = g_strdup_printf("HTTP/1.1 %s %s\r\n", head->words[1], head->words[2]);
    const char *length = http_header(head, "content-length");
    AUTO(redactor_clear) struct redactor redactor = redactor_begin(transfer->forwarding->secrets);
    g_autoptr(GByteArray) out = g_byte_array_new();

    append(out, line);
    append(out, transfer->is_upgraded ? WEBSOCKET : transfer->exchange->goes_on ? "" : CLOSE);
    for (const struct http_header *header = head->headers; header < head->headers + head->count;
         header++)
        if (header->value == length ||
            !(http_is_hop_header(header->name) || g_ascii_strcasecmp(header->name, "alt-svc") == 0))
            append_header(out, header->name, header->value);
    append(out, transfer->receives_chunks ? CHUNKED "\r\n" : "\r\n");
    redactor_add(&redactor, out->data, out->len);
    g_byte_array_append(transfer->to_guest, redactor.held->data, redactor.held->len);
}

static bool take_head(struct transfer *transfer)
{
    AUTO(http_head_clear) struct http_head head = { 0 };
    ssize_t size = http_parse_head(transfer->from_server->data, transfer->from_server->len, &head);

    if (size <= 0)
        return size == 0;
    g_byte_array_remove_range(transfer->from_server, 0, (guint)size);
    if (!g_str_has_prefix(head.words[0], "HTTP/1."))
        return false;
    if (head.words[1][0] == '1' && strcmp(head.words[1], "101") != 0)
        return true;
    http_drop_repeats(&head, "content-length");
    if (!choose_framing(transfer, &head))
        return false;
    put_response_head(transfer, &head);
    transfer->entry = record_add(transfer->exchange->flow->network->record, ATTEMPT_ALLOWED,
                                 &transfer->forwarding->attempt, NULL);
    flow_count(transfer->exchange->flow, transfer->entry, transfer->sent, 0);
    return true;
}

/* As take_content, for a WebSocket. The frames' headers are kept. */
static void take_frames(struct transfer *transfer, GByteArray *content)
{
    GByteArray *input = transfer->from_server;
    size_t used = 0;

    while (used < input->len) {
        if (!transfer->frame_left)
            transfer->frame_left = http_websocket_frame_size(input->data + used, input->len - used);
        if (!transfer->frame_left)
            break;

        size_t size = MIN(transfer->frame_left, input->len - used);
        transfer->frame_left -= size;
        used += size;
    }
    put_content(input, used, false, false, content);
}

static void release(struct transfer *transfer, size_t size)
{
    flow_count(transfer->exchange->flow, transfer->entry, 0, size);
    put_content(transfer->redactor->held, size, transfer->receives_chunks, transfer->is_complete,
                transfer->to_guest);
}

/* Trailers are dropped. Nothing is held at the end of the body, or of a WebSocket's frame. */
static bool take_body(struct transfer *transfer)
{
    g_autoptr(GByteArray) content = g_byte_array_new();
    struct redactor *redactor = transfer->redactor;

    if (transfer->is_upgraded)
        take_frames(transfer, content);
    else if (!take_content(&transfer->response, transfer->from_server, content))
        return false;
    redactor_add(redactor, content->data, content->len);
    transfer->is_complete = transfer->response.state == BODY_DONE;

    bool is_at_end = transfer->is_complete || (transfer->is_upgraded && !transfer->frame_left);
    release(transfer, is_at_end ? redactor->held->len : redactor_ready(redactor));
    return true;
}

/*
 * A server that falls silent may be waiting for the guest, which then needs what is held. That is
 * not so if the framing has promised more. Returns whether anything was released.
 */
static bool flush_if_quiet(struct transfer *transfer)
{
    size_t held = transfer->redactor->held->len;

    if (!held || transfer->response.left || transfer->frame_left)
        return false;
    if (!transfer->flush_at_ms)
        transfer->flush_at_ms = clock_monotonic_ms() + QUIET_MS;
    if (clock_monotonic_ms() < transfer->flush_at_ms)
        return false;
    transfer->flush_at_ms = 0;
    release(transfer, held);
    return true;
}

static ssize_t pass_response(struct transfer *transfer)
{
    struct exchange *exchange = transfer->exchange;
    guint before = transfer->from_server->len;

    if (transfer->to_guest->len)
        return stream_write(&exchange->guest, transfer->to_guest);
    if (!(transfer->entry ? take_body : take_head)(transfer))
        return -1;
    if (transfer->from_server->len != before || transfer->is_complete)
        return 1;

    ssize_t count = read_paced(exchange, &exchange->server, transfer->from_server);
    if (count == 0)
        return flush_if_quiet(transfer);
    transfer->flush_at_ms = 0;
    if (exchange->server.state != STREAM_ENDED || count >= 0 ||
        transfer->response.state != BODY_UNTIL_CLOSE)
        return count;
    transfer->response.state = BODY_DONE;
    return 1;
}

/* Returns false if the guest has gone. Only a client without TLS may half close and wait on. */
static bool await_either(const struct transfer *transfer)
{
    const struct stream *guest = &transfer->exchange->guest;
    const struct stream *server = &transfer->exchange->server;
    int64_t left_ms = transfer->flush_at_ms - clock_monotonic_ms();
    struct pollfd fds[] = { { guest->fd, (short)(guest->awaited | (guest->tls ? POLLRDHUP : 0)),
                              0 },
                            { server->awaited ? server->fd : -1, server->awaited, 0 } };

    poll(fds, COUNT_OF(fds), transfer->flush_at_ms ? (int)MAX(left_ms, 0) : -1);
    return (guest->awaited & POLLIN) || !(fds[0].revents & ~POLLOUT);
}

/* Returns whether the guest has got the whole response. */
static bool pass_both(struct transfer *transfer)
{
    struct exchange *exchange = transfer->exchange;

    while (!transfer->is_complete || transfer->to_guest->len) {
        exchange->guest.awaited = exchange->server.awaited = 0;

        ssize_t outward = exchange->flow->cut ? -1 : pass_request(transfer);
        ssize_t inward = outward < 0 ? -1 : pass_response(transfer);
        if (inward < 0 || (!outward && !inward && !await_either(transfer)))
            return false;
    }
    return true;
}

int exchange_forward(struct exchange *exchange, const struct forwarding *forwarding,
                     struct error *err)
{
    g_autoptr(GByteArray) to_server = g_byte_array_new();
    g_autoptr(GByteArray) from_server = g_byte_array_new();
    AUTO(redactor_clear) struct redactor redactor = redactor_begin(forwarding->secrets);
    g_autoptr(GByteArray) to_guest = g_byte_array_new();
    struct transfer transfer = { .exchange = exchange,
                                 .forwarding = forwarding,
                                 .to_server = to_server,
                                 .from_server = from_server,
                                 .redactor = &redactor,
                                 .to_guest = to_guest };

    exchange->goes_on = false;
    put_request_head(&transfer);
    append(to_guest, http_header(&exchange->head, "expect") ? CONTINUE : "");

    bool is_whole = pass_both(&transfer);
    /* A server may close an idle connection at any time. Clients that see that try again. */
    if (!transfer.entry && !(exchange->is_reused && exchange->server.state != STREAM_OPEN))
        return error_set(err, ERROR_UNAVAILABLE, "it gave no proper response");
    exchange->goes_on = exchange->goes_on && is_whole && exchange->body.state == BODY_DONE;
    if (!is_whole || !transfer.server_goes_on || from_server->len || to_server->len)
        exchange_drop_server(exchange);
    return 0;
}
