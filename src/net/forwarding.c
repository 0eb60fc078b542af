#include "net/forwarding.h"

#include "base/curl.h"

enum { CONNECT_TIMEOUT_S = 30, BODY_IDLE_MS = 600 * 1000 };

#define CONTINUE "HTTP/1.1 100 Continue\r\n\r\n"

struct transfer {
    const struct forwarding *request;
    struct http_body body;
    struct record_entry *entry; /* set once the response has begun */
    size_t sent;
    GByteArray *pending; /* the response's head, and then its content */
    bool chunked;
};

size_t forwarding_hide(GByteArray *bytes, const char *secret)
{
    size_t length = strlen(secret);

    for (uint8_t *at = bytes->data;
         bytes->len && (at = memmem(at, bytes->len - (size_t)(at - bytes->data), secret, length));
         at += length)
        memset(at, '*', length);
    for (size_t held = MIN(length - 1, bytes->len); held > 0; held--)
        if (memcmp(bytes->data + bytes->len - held, secret, held) == 0)
            return bytes->len - held;
    return bytes->len;
}

/* Those that could change what is asked, or make the answer one in which a secret cannot be seen.
 */
static bool is_withheld(const char *name, const char *ours)
{
    static const char *const starts[] = {
        "host",          "authorization",     "accept-encoding", "forwarded", "x-forwarded-",
        "x-http-method", "x-method-override", "x-original-",     "x-rewrite-"
    };

    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (g_ascii_strncasecmp(name, starts[i], strlen(starts[i])) == 0)
            return true;
    return http_is_hop_header(name) || strchr(name, '_') ||
           (g_ascii_strncasecmp(name, ours, strlen(name)) == 0 && ours[strlen(name)] == ':');
}

static struct curl_slist *build_headers(const struct forwarding *request)
{
    g_autoptr(GString) ours = g_string_new(request->broker->header);
    struct curl_slist *list = curl_slist_append(NULL, "Expect:");

    for (int i = 0; i < request->head->count; i++) {
        const struct http_header *header = &request->head->headers[i];
        g_autofree char *line =
            g_strconcat(header->name, *header->value ? ": " : ";", header->value, NULL);

        if (!is_withheld(header->name, ours->str))
            list = curl_slist_append(list, line);
    }
    g_string_replace(ours, CONFIG_SECRET_MARK, request->secret, 1);
    return curl_slist_append(list, ours->str);
}

static size_t read_body(char *out, size_t one, size_t capacity, void *data)
{
    struct transfer *transfer = data;
    GByteArray *input = transfer->request->input;

    (void)one;
    for (;;) {
        ssize_t size = http_body_read(&transfer->body, input, out, capacity);

        transfer->sent += (size_t)MAX(size, 0);
        if (size > 0 || transfer->body.state == BODY_DONE)
            return (size_t)size;
        if (size < 0 ||
            !flow_read(transfer->request->flow->guest, input, wait_for_ms(BODY_IDLE_MS)))
            return CURL_READFUNC_ABORT;
    }
}

/* In chunks, where the guest knows them, so that it can tell a response that was cut short. */
static bool send_head(struct transfer *transfer, const struct http_head *head)
{
    const struct forwarding *request = transfer->request;
    g_autoptr(GString) text = g_string_new(NULL);
    bool is_empty = strcmp(request->head->words[0], "HEAD") == 0 ||
                    strcmp(head->words[1], "204") == 0 || strcmp(head->words[1], "304") == 0;
    const char *length = http_header(head, "content-length");

    transfer->chunked = !is_empty && !length && strcmp(request->head->words[2], "HTTP/1.1") == 0;
    g_string_printf(text, "HTTP/1.1 %s %s\r\nConnection: close\r\n", head->words[1],
                    head->words[2]);
    for (const struct http_header *header = head->headers; header < head->headers + head->count;
         header++)
        if (!http_is_hop_header(header->name) || header->value == length)
            g_string_append_printf(text, "%s: %s\r\n", header->name, header->value);
    g_string_append(text, transfer->chunked ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n");
    transfer->entry =
        record_add(request->flow->network->record, ATTEMPT_ALLOWED,
                   &(struct attempt){ .protocol = "broker", .name = request->broker->name }, NULL);
    return flow_write(request->flow->guest, text->str, text->len);
}

static size_t take_header(char *line, size_t one, size_t size, void *data)
{
    struct transfer *transfer = data;
    GByteArray *pending = transfer->pending;
    AUTO(http_head_clear) struct http_head head = { 0 };

    (void)one;
    if (transfer->entry)
        return size; /* a trailer */
    g_byte_array_append(pending, (const uint8_t *)line, (guint)size);
    forwarding_hide(pending, transfer->request->secret);

    ssize_t parsed = http_parse_head(pending->data, pending->len, &head);
    if (parsed <= 0)
        return parsed < 0 ? 0 : size;
    g_byte_array_set_size(pending, 0);
    return head.words[1][0] == '1' || send_head(transfer, &head) ? size : 0;
}

static bool send_content(struct transfer *transfer, size_t size)
{
    int guest = transfer->request->flow->guest;
    g_autoptr(GString) piece = g_string_new(NULL);

    if (size == 0)
        return true;
    if (transfer->chunked)
        g_string_printf(piece, "%zx\r\n", size);
    g_string_append_len(piece, (const char *)transfer->pending->data, (gssize)size);
    g_string_append(piece, transfer->chunked ? "\r\n" : "");
    g_byte_array_remove_range(transfer->pending, 0, (guint)size);
    record_bytes(transfer->entry, 0, size);
    return flow_write(guest, piece->str, piece->len);
}

static size_t take_content(char *bytes, size_t one, size_t size, void *data)
{
    struct transfer *transfer = data;

    (void)one;
    g_byte_array_append(transfer->pending, (const uint8_t *)bytes, (guint)size);
    return transfer->entry && send_content(transfer, forwarding_hide(transfer->pending,
                                                                     transfer->request->secret))
               ? size
               : 0;
}

static int is_abandoned(void *data, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                        curl_off_t up)
{
    struct flow *flow = data;

    (void)down_total;
    (void)down;
    (void)up_total;
    (void)up;
    return flow->cut || poll(&(struct pollfd){ .fd = flow->guest }, 1, 0) > 0;
}

static void set_way(CURL *curl, const struct forwarding *request)
{
    GUri *proxy = request->flow->network->settings->proxy;
    g_autofree char *proxy_url = proxy && !request->broker->direct ? g_uri_to_string(proxy) : NULL;
    g_autofree char *url = g_strconcat(request->broker->upstream, request->target, NULL);

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, proxy_url ? proxy_url : "");
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    if (request->broker->ca_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, request->broker->ca_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
}

static void set_exchange(CURL *curl, struct transfer *transfer)
{
    const struct http_head *head = transfer->request->head;

    http_body_begin(&transfer->body, head, true);
    if (transfer->body.state != BODY_DONE || http_header(head, "content-length")) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE,
                         transfer->body.state == BODY_CHUNK_SIZE ? (curl_off_t)-1
                                                                 : (curl_off_t)transfer->body.left);
    }
    if (strcmp(head->words[0], "HEAD") == 0)
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, head->words[0]);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, read_body);
    curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_content);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_abandoned);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer->request->flow);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
}

int forwarding_run(const struct forwarding *forwarding, struct error *err)
{
    AUTO(curl_slist_free_allp) struct curl_slist *headers = build_headers(forwarding);
    AUTO(curl_easy_cleanupp) CURL *curl = curl_easy_init();
    g_autoptr(GByteArray) pending = g_byte_array_new();
    struct transfer transfer = { .request = forwarding, .pending = pending };

    set_way(curl, forwarding);
    set_exchange(curl, &transfer);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    if (http_header(forwarding->head, "expect"))
        flow_write(forwarding->flow->guest, CONTINUE, strlen(CONTINUE));

    CURLcode code = curl_easy_perform(curl);
    if (!transfer.entry)
        return error_set(err, ERROR_UNAVAILABLE, "its upstream: %s", curl_easy_strerror(code));
    record_bytes(transfer.entry, transfer.sent, 0);
    if (code == CURLE_OK && send_content(&transfer, pending->len) && transfer.chunked)
        flow_write(forwarding->flow->guest, "0\r\n\r\n", strlen("0\r\n\r\n"));
    return 0;
}
