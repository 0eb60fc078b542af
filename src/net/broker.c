#include "net/broker.h"

#include "base/curl.h"
#include "base/file.h"
#include "net/flow.h"
#include "net/http.h"
#include "net/network.h"

#include <fcntl.h>
#include <sys/socket.h>

#define CONTINUE "HTTP/1.1 100 Continue\r\n\r\n"

enum {
    CONNECT_TIMEOUT_S = 30,
    HEAD_TIMEOUT_MS = 60 * 1000,
    BODY_IDLE_MS = 600 * 1000,
    SECRET_MAX_BYTES = 16 * 1024,
};

/* A guest's request that the broker's rules have allowed. */
struct broker_request {
    struct flow *flow;
    const struct config_broker *broker;
    const char *secret;
    const char *target;
    const struct http_head *head;
    GByteArray *input; /* The part of the request's body that has arrived. */
};

struct transfer {
    const struct broker_request *request;
    struct http_body body;
    struct record_entry *entry; /* Set once the response has begun. */
    size_t sent;
    GByteArray *pending; /* Unsent bytes of the response's head, and later of its content. */
    bool chunked;
};

size_t broker_hide_secret(GByteArray *bytes, const char *secret)
{
    size_t length = strlen(secret);

    for (uint8_t *at = bytes->data;
         bytes->len && (at = memmem(at, bytes->len - (size_t)(at - bytes->data), secret, length));
         at += length)
        memset(at, '*', length);
    for (size_t partial = MIN(length - 1, bytes->len); partial > 0; partial--)
        if (memcmp(bytes->data + bytes->len - partial, secret, partial) == 0)
            return bytes->len - partial;
    return bytes->len;
}

/*
 * Whether to drop a guest's header. These headers could change the request's meaning, or could get
 * a response in an encoding in which the secret cannot be found and hidden.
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

static struct curl_slist *build_headers(const struct broker_request *request)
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
    struct flow *flow = transfer->request->flow;
    GByteArray *input = transfer->request->input;

    (void)one;
    while (!flow->cut) {
        ssize_t size = http_body_read(&transfer->body, input, out, capacity);

        transfer->sent += (size_t)MAX(size, 0);
        if (size > 0 || transfer->body.state == BODY_DONE)
            return (size_t)size;
        if (size < 0 || !flow_read(flow, flow->guest, input, wait_for_ms(BODY_IDLE_MS)))
            break;
    }
    return CURL_READFUNC_ABORT;
}

/* A response of unknown length is chunked for HTTP/1.1, so that the guest can detect truncation. */
static bool send_head(struct transfer *transfer, const struct http_head *head)
{
    const struct broker_request *request = transfer->request;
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
    return flow_answer(request->flow, text->str, text->len);
}

static size_t take_header(char *line, size_t one, size_t size, void *data)
{
    struct transfer *transfer = data;
    GByteArray *pending = transfer->pending;
    AUTO(http_head_clear) struct http_head head = { 0 };

    (void)one;
    if (transfer->entry)
        return size; /* Trailers are dropped. */
    g_byte_array_append(pending, (const uint8_t *)line, (guint)size);
    broker_hide_secret(pending, transfer->request->secret);

    ssize_t parsed = http_parse_head(pending->data, pending->len, &head);
    if (parsed <= 0)
        return parsed < 0 ? 0 : size;
    g_byte_array_set_size(pending, 0);
    return head.words[1][0] == '1' || send_head(transfer, &head) ? size : 0;
}

static bool send_content(struct transfer *transfer, size_t size)
{
    g_autoptr(GString) piece = g_string_new(NULL);

    if (size == 0)
        return true;
    if (transfer->chunked)
        g_string_printf(piece, "%zx\r\n", size);
    g_string_append_len(piece, (const char *)transfer->pending->data, (gssize)size);
    g_string_append(piece, transfer->chunked ? "\r\n" : "");
    g_byte_array_remove_range(transfer->pending, 0, (guint)size);
    record_bytes(transfer->entry, 0, size);
    return flow_answer(transfer->request->flow, piece->str, piece->len);
}

static size_t take_content(char *bytes, size_t one, size_t size, void *data)
{
    struct transfer *transfer = data;

    (void)one;
    g_byte_array_append(transfer->pending, (const uint8_t *)bytes, (guint)size);
    return transfer->entry && send_content(transfer, broker_hide_secret(transfer->pending,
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

/* Makes curl's socket the flow's, so that a cut resets the connection at once. */
static int share_socket(void *flow, curl_socket_t fd, curlsocktype purpose)
{
    (void)purpose;
    return flow_set_remote(flow, fcntl(fd, F_DUPFD_CLOEXEC, 0)) ? CURL_SOCKOPT_OK
                                                                : CURL_SOCKOPT_ERROR;
}

/* curl may try several addresses at once, and a cut reaches only the last of those sockets. */
static int before_request(void *data, char *remote, char *local, int remote_port, int local_port)
{
    const struct flow *flow = data;

    (void)remote;
    (void)local;
    (void)remote_port;
    (void)local_port;
    return flow->cut ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

static void set_connection(CURL *curl, const struct broker_request *request)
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
    curl_easy_setopt(curl, CURLOPT_SOCKOPTFUNCTION, share_socket);
    curl_easy_setopt(curl, CURLOPT_SOCKOPTDATA, request->flow);
    curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, before_request);
    curl_easy_setopt(curl, CURLOPT_PREREQDATA, request->flow);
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

/*
 * Builds a new request to the broker's upstream, and streams both bodies. Fails only if the guest
 * has been sent no response yet. After that, an error cuts the response short.
 */
static int forward_request(const struct broker_request *request, struct error *err)
{
    AUTO(curl_slist_free_allp) struct curl_slist *headers = build_headers(request);
    AUTO(curl_easy_cleanupp) CURL *curl = curl_easy_init();
    g_autoptr(GByteArray) pending = g_byte_array_new();
    struct transfer transfer = { .request = request, .pending = pending };

    set_connection(curl, request);
    set_exchange(curl, &transfer);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    if (http_header(request->head, "expect"))
        flow_write(request->flow->guest, CONTINUE, strlen(CONTINUE));

    CURLcode code = curl_easy_perform(curl);
    flow_set_remote(request->flow, -1);
    if (!transfer.entry)
        return error_set(err, ERROR_UNAVAILABLE, "its upstream: %s", curl_easy_strerror(code));
    record_bytes(transfer.entry, transfer.sent, 0);
    if (code == CURLE_OK && send_content(&transfer, pending->len) && transfer.chunked)
        flow_write(request->flow->guest, "0\r\n\r\n", strlen("0\r\n\r\n"));
    return 0;
}

static void respond(struct flow *flow, int status, const char *content_type, const char *text)
{
    g_autofree char *response = http_plain_response(status, content_type, text);

    flow_write(flow->guest, response, strlen(response));
}

static bool matches_any(char **patterns, const char *path)
{
    for (; *patterns; patterns++)
        if (g_pattern_match_simple(*patterns, path))
            return true;
    return false;
}

/*
 * A server may decode a path and then normalize it. So the path must be allowed both encoded and
 * decoded, and must contain nothing that normalizing would change.
 */
bool broker_allows(const struct config_broker *broker, const char *method, const char *target,
                   const char **why)
{
    g_autofree char *path = g_strndup(target, strcspn(target, "?"));
    g_autofree char *decoded = g_uri_unescape_string(path, NULL);

    *why = "this method is not allowed";
    if (!g_strv_contains((const char *const *)broker->methods, method))
        return false;
    *why = "the path has a dot segment, a backslash or a doubtful escape";
    if (!decoded || !g_utf8_validate(decoded, -1, NULL) || strchr(target, '#') ||
        strpbrk(decoded, "%\\?#;\t\r\n") || strstr(decoded, "//") || strstr(decoded, "/./") ||
        strstr(decoded, "/..") || g_str_has_suffix(decoded, "/."))
        return false;
    *why = "this path is not allowed";
    return matches_any(broker->paths, path) && matches_any(broker->paths, decoded);
}

/* A secret's file is read for each request, so that the secret can be rotated without a restart. */
static char *read_secret(const struct config_broker *broker, struct error *err)
{
    const char *where = strchr(broker->source, ':') + 1;
    bool from_file = g_str_has_prefix(broker->source, "file:");
    g_autoptr(GBytes) file = from_file ? file_read(AT_FDCWD, where, SECRET_MAX_BYTES, err) : NULL;
    const char *text = file ? g_bytes_get_data(file, NULL) : from_file ? NULL : g_getenv(where);
    g_autofree char *secret = g_strstrip(g_strdup(text ? text : ""));

    if (*secret && !strpbrk(secret, "\r\n"))
        return TAKE(secret);
    error_set(err, ERROR_UNAVAILABLE,
              "its source, in the host's config.ini, is missing, empty or not one line");
    return NULL;
}

static void serve_identity(struct flow *flow)
{
    AUTO_JSON *document = network_document(flow->network);
    AUTO_JSON *identity = network_identity(flow->network);
    const json_t *brokers = json_object_get(document, "brokers");

    json_object_set_new(identity, "brokers", brokers ? json_deep_copy(brokers) : json_array());

    g_autofree char *text = json_encode(identity, 0);
    respond(flow, 200, "application/json", text);
}

static void refuse(struct flow *flow, const char *name, int status, const char *why)
{
    g_autofree char *text = g_strdup_printf("ramet's broker: %s", why);

    record_add(flow->network->record, status < 500 ? ATTEMPT_DENIED : ATTEMPT_FAILED,
               &(struct attempt){ .protocol = "broker", .name = name }, why);
    respond(flow, status, "text/plain", text);
}

static void serve_brokered(struct flow *flow, const struct http_head *head, GByteArray *input)
{
    const char *target = head->words[1] + 1 + strcspn(head->words[1] + 1, "/?");
    g_autofree char *name = g_strndup(head->words[1] + 1, (size_t)(target - head->words[1] - 1));
    g_autofree char *rooted = g_strconcat(*target == '/' ? "" : "/", target, NULL);
    struct broker_request request = { .flow = flow,
                                      .head = head,
                                      .input = input,
                                      .target = rooted,
                                      .broker = config_broker(flow->network->settings, name) };
    const char *why = "this sandbox has no broker of that name";
    struct error err;

    if (!request.broker || !flow_use_broker(flow, request.broker->name) ||
        !broker_allows(request.broker, head->words[0], rooted, &why)) {
        refuse(flow, name, 403, why);
        return;
    }

    g_autofree char *secret = read_secret(request.broker, &err);
    request.secret = secret;
    if (!secret || forward_request(&request, &err) < 0)
        refuse(flow, name, 502, err.message);
}

void broker_serve(struct flow *flow)
{
    AUTO(http_head_clear) struct http_head head = { 0 };
    g_autoptr(GByteArray) input = g_byte_array_new();
    struct wait wait = wait_for_ms(HEAD_TIMEOUT_MS);
    struct http_body body;
    ssize_t size = 0;

    while (size == 0) {
        if (!flow_read(flow, flow->guest, input, wait))
            return;
        size = http_parse_head(input->data, input->len, &head);
    }
    if (size < 0 || !http_is_plain_request(&head) || !http_body_begin(&body, &head, true)) {
        refuse(flow, "", 400, "it is no plain HTTP request");
    } else if (strcmp(head.words[1], "/" CONFIG_IDENTITY_PATH) == 0) {
        serve_identity(flow);
    } else {
        g_byte_array_remove_range(input, 0, (guint)size);
        serve_brokered(flow, &head, input);
    }

    /* Closing with a body unread would reset the connection before the guest has the response. */
    shutdown(flow->guest, SHUT_WR);
    for (wait = wait_for_ms(HEAD_TIMEOUT_MS);
         flow_read(flow, flow->guest, input, wait) && clock_monotonic_ms() < wait.deadline_ms;)
        g_byte_array_set_size(input, 0);
}
