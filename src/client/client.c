#include "client/client.h"

#include "base/error.h"
#include "base/io.h"
#include "base/socket.h"
#include "client/autostart.h"
#include "client/over_curl.h"
#include "client/over_socket.h"
#include "config/home.h"
#include "proto/connect.h"

#include <stdbool.h>

#define UNIX_PREFIX "unix:"

enum { REPLY_MAX_BYTES = 64 * 1024 * 1024 };

/* A client has either a URL or a socket's path. */
struct client {
    char *url;
    CURL *curl;
    char *socket_path;
    int socket;
    char *where; /* Describes the daemon's address in error messages. */
    int home_dir;
    bool (*goes_on)(void *data);
    void *goes_on_data;
};

struct transfer {
    const struct client *client;
    const struct call *call;
    struct http_exchange exchange;
    GByteArray *reply; /* The reply's body, unless the call receives it. */
};

static int locate(struct client *client, bool autostart, struct error *err)
{
    const char *url = g_getenv("RAMET_URL");

    if (url && *url) {
        client->where = g_strdup_printf("RAMET_URL (%s)", url);
        if (g_str_has_prefix(url, UNIX_PREFIX)) {
            client->socket_path = g_strdup(url + strlen(UNIX_PREFIX));
            return socket_check_path(client->socket_path, err) < 0 ? error_wrap(err, "RAMET_URL")
                                                                   : 0;
        }
        if (!g_str_has_prefix(url, "http://") && !g_str_has_prefix(url, "https://"))
            return error_set(err, ERROR_INVALID,
                             "RAMET_URL must be http://HOST:PORT, https://HOST:PORT or unix:PATH");
        client->url = g_strndup(url, strlen(url) - g_str_has_suffix(url, "/"));
        return 0;
    }

    g_autofree char *home = home_path();
    client->where = g_strdup_printf("%s (its log is " HOME_LOG " there)", home);
    client->home_dir = autostart_connect(home, autostart, &client->socket, err);
    client->socket_path = g_strdup(io_fd_path(client->home_dir, HOME_SOCKET).text);
    return client->home_dir < 0 ? -1 : 0;
}

struct client *client_new(bool autostart, struct error *err)
{
    AUTO(client_freep) struct client *client = g_new0(struct client, 1);

    client->home_dir = -1;
    client->socket = -1;
    return locate(client, autostart, err) < 0 ? NULL : TAKE(client);
}

/* The clone's socket path leads through the original's descriptor of the home. */
struct client *client_clone(const struct client *client)
{
    struct client *clone = g_new0(struct client, 1);

    *clone = (struct client){
        .url = g_strdup(client->url),
        .socket_path = g_strdup(client->socket_path),
        .socket = -1,
        .where = g_strdup(client->where),
        .home_dir = -1,
    };
    return clone;
}

void client_free(struct client *client)
{
    if (client->curl)
        curl_easy_cleanup(client->curl);
    closep(&client->socket);
    closep(&client->home_dir);
    g_free(client->url);
    g_free(client->socket_path);
    g_free(client->where);
    g_free(client);
}

void client_supervise(struct client *client, bool (*goes_on)(void *data), void *data)
{
    client->goes_on = goes_on;
    client->goes_on_data = data;
}

bool client_is_local(const struct client *client)
{
    return client->home_dir >= 0;
}

void target_clear(struct target *target)
{
    g_clear_pointer(&target->id, g_free);
    g_clear_pointer(&target->token, g_free);
}

char *client_path(const char *prefix, const char *text, const char *suffix)
{
    g_autofree char *encoded = g_uri_escape_string(text, NULL, FALSE);

    return g_strconcat(prefix, encoded, suffix, NULL);
}

static bool succeeded(const struct transfer *transfer)
{
    return transfer->exchange.status / 100 == 2;
}

static int on_body(void *data, const void *bytes, size_t size, struct error *err)
{
    const struct transfer *transfer = data;
    const struct call *call = transfer->call;

    if (call->receive && succeeded(transfer))
        return call->receive(call->data, bytes, size, err);
    if (size > REPLY_MAX_BYTES - transfer->reply->len)
        return error_set(err, ERROR_LIMIT, "the daemon's reply is too large");
    g_byte_array_append(transfer->reply, bytes, (guint)size);
    return 0;
}

static int on_progress(void *data, uint64_t bytes, struct error *err)
{
    const struct transfer *transfer = data;
    const struct client *client = transfer->client;
    const struct call *call = transfer->call;

    if (call->tick)
        call->tick(call->data, bytes);
    if (client->goes_on && !client->goes_on(client->goes_on_data))
        return error_set(err, ERROR_CANCELLED, "it was cancelled");
    return 0;
}

static void transfer_clear(struct transfer *transfer)
{
    g_ptr_array_unref(transfer->exchange.headers);
    g_byte_array_unref(transfer->exchange.body);
    g_free(transfer->exchange.next_token);
    g_byte_array_unref(transfer->reply);
}

/* A line break in a value would start a header of its own. */
static void add_header(struct http_exchange *exchange, const char *name, const char *value)
{
    if (value && *value)
        g_ptr_array_add(exchange->headers,
                        g_strdelimit(g_strconcat(name, ": ", value, NULL), "\r\n", ' '));
}

static void set_body(struct http_exchange *exchange, const struct call *call)
{
    if (call->upload > 0) {
        add_header(exchange, "Content-Type", "application/octet-stream");
        exchange->upload = call->upload;
    } else if (call->body && call->enveloped) {
        add_header(exchange, "Content-Type", CONNECT_STREAM_TYPE);
        connect_put(exchange->body, CONNECT_MESSAGE, call->body);
    } else if (call->body) {
        g_autofree char *text = json_encode(call->body, 0);

        add_header(exchange, "Content-Type", "application/json");
        g_byte_array_append(exchange->body, (const uint8_t *)text, (guint)strlen(text));
    }
}

static void prepare(struct transfer *transfer)
{
    const struct call *call = transfer->call;
    struct http_exchange *exchange = &transfer->exchange;

    *exchange = (struct http_exchange){
        .method = call->method,
        .path = call->path,
        .headers = g_ptr_array_new_with_free_func(g_free),
        .body = g_byte_array_new(),
        .receive = on_body,
        .progress = on_progress,
        .data = transfer,
    };
    set_body(exchange, call);
    if (call->target) {
        add_header(exchange, "e2b-sandbox-id", call->target->id);
        add_header(exchange, "x-access-token", call->target->token);
        add_header(exchange, "connect-protocol-version", "1");
    } else {
        add_header(exchange, "x-api-key", g_getenv("RAMET_API_KEY"));
    }
    for (const char *const *header = call->headers; header && *header; header += 2)
        add_header(exchange, header[0], header[1]);
}

static int check_head(const struct http_exchange *exchange, struct error *err)
{
    size_t bytes = strlen(exchange->path);

    /* These would end the request's path, or its line. */
    for (const char *at = exchange->path; *at; at++)
        if (*at == ' ' || g_ascii_iscntrl(*at))
            return error_set(err, ERROR_INVALID, "a name has a space or a control character");

    /* For a far longer head, the HTTP libraries have only errors that name no cause. */
    for (guint i = 0; i < exchange->headers->len; i++)
        bytes += strlen(exchange->headers->pdata[i]);
    if (bytes > REQUEST_HEAD_MAX_BYTES)
        return error_set(err, ERROR_INVALID,
                         "a name, a path or a label is too long: the request's line and headers "
                         "take over %zu bytes, and the limit is %d",
                         bytes, REQUEST_HEAD_MAX_BYTES);
    return 0;
}

static enum exchange_result perform(struct client *client, struct http_exchange *exchange,
                                    struct error *err)
{
    if (client->socket_path)
        return exchange_over_socket(exchange, client->socket_path, &client->socket, err);
    if (!client->curl)
        client->curl = curl_easy_init();
    return exchange_over_curl(exchange, client->curl, client->url, err);
}

int client_call(struct client *client, const struct call *call, json_t **reply, struct error *err)
{
    AUTO(transfer_clear)
    struct transfer transfer = { .client = client, .call = call, .reply = g_byte_array_new() };

    prepare(&transfer);
    if (check_head(&transfer.exchange, err) < 0)
        return -1;

    enum exchange_result result = perform(client, &transfer.exchange, err);
    if (result == EXCHANGE_ABORTED)
        return -1;

    AUTO_JSON *body = json_loadb((const char *)transfer.reply->data, transfer.reply->len, 0, NULL);
    if (!succeeded(&transfer) && json_get_text(body, "message"))
        return json_to_error(body, err);
    if (result != EXCHANGE_DONE)
        return error_set(err, ERROR_UNAVAILABLE, "%s the daemon at %s: %s",
                         result == EXCHANGE_UNREACHABLE ? "cannot reach" : "lost the connection to",
                         client->where, err->message);
    if (!succeeded(&transfer) || (transfer.reply->len > 0 && !body))
        return error_set(err, ERROR_UNAVAILABLE, "what answers at %s is no ramet daemon",
                         client->where);

    if (call->next_token)
        *call->next_token = TAKE(transfer.exchange.next_token);
    if (reply)
        *reply = TAKE(body);
    return 0;
}

int client_delete(struct client *client, const char *prefix, const char *name, struct error *err)
{
    g_autofree char *path = client_path(prefix, name, "");
    const struct call call = { .method = "DELETE", .path = path };

    return *name ? client_call(client, &call, NULL, err)
                 : error_set(err, ERROR_INVALID, "the name is empty");
}

struct lines {
    GString *input;
    int (*take)(void *data, json_t *line, struct error *err);
    void *data;
};

static int receive_lines(void *data, const void *bytes, size_t size, struct error *err)
{
    const struct lines *lines = data;
    GString *input = g_string_append_len(lines->input, bytes, (gssize)size);

    for (const char *end; (end = memchr(input->str, '\n', input->len));) {
        AUTO_JSON *line = json_decode_object(input->str, (size_t)(end - input->str), err);

        if (!line || lines->take(lines->data, line, err) < 0)
            return -1;
        g_string_erase(input, 0, end + 1 - input->str);
    }
    return 0;
}

int client_lines(struct client *client, struct call call,
                 int (*take)(void *data, json_t *line, struct error *err), void *data,
                 struct error *err)
{
    g_autoptr(GString) input = g_string_new(NULL);
    struct lines lines = { .input = input, .take = take, .data = data };

    call.receive = receive_lines;
    call.data = &lines;
    return client_call(client, &call, NULL, err);
}

struct job {
    void (*progress)(void *data, const char *line);
    void *data;
    json_t *result;
};

static int take_job_line(void *data, json_t *line, struct error *err)
{
    struct job *job = data;

    if (json_object_get(line, "error"))
        return json_to_error(json_object_get(line, "error"), err);
    if (json_get_text(line, "progress"))
        job->progress(job->data, json_get_text(line, "progress"));
    else if (!job->result)
        job->result = json_incref(json_object_get(line, "result"));
    return 0;
}

json_t *client_job(struct client *client, const char *path, json_t *body,
                   void (*progress)(void *data, const char *line), void *data, struct error *err)
{
    AUTO_JSON *owned = body;

    return client_job_call(client, (struct call){ .method = "POST", .path = path, .body = owned },
                           progress, data, err);
}

json_t *client_job_call(struct client *client, struct call call,
                        void (*progress)(void *data, const char *line), void *data,
                        struct error *err)
{
    struct job job = { .progress = progress, .data = data };

    if (client_lines(client, call, take_job_line, &job, err) == 0 && !job.result)
        error_set(err, ERROR_UNAVAILABLE, "the daemon ended its reply without a result");
    return job.result;
}
