#include "cluster/http_client.h"

enum { CONNECT_TIMEOUT_MS = 2000, MAX_IDLE = 32 };

static void drop_handle(void *curl)
{
    curl_easy_cleanup(curl);
}

struct http_client http_client_new(void (*prepare)(CURL *curl, const void *data), const void *data)
{
    return (struct http_client){ g_async_queue_new_full(drop_handle), prepare, data };
}

void http_client_clear(struct http_client *client)
{
    g_clear_pointer(&client->idle, g_async_queue_unref);
}

void http_client_add_header(struct http_client_call *call, const char *name, const char *value)
{
    g_autofree char *line = g_strconcat(name, ": ", value, NULL);

    if (value)
        call->headers = curl_slist_append(call->headers, g_strdelimit(line, "\r\n", ' '));
}

struct sink {
    const struct http_client_call *call;
    GString *bytes;
    bool has_enough;
};

static size_t keep(const char *data, size_t one, size_t size, void *context)
{
    struct sink *sink = context;
    const struct http_client_call *call = sink->call;

    (void)one;
    if (size > call->most_bytes - sink->bytes->len)
        return 0;
    g_string_append_len(sink->bytes, data, (gssize)size);
    sink->has_enough = call->has_enough && call->has_enough(sink->bytes, call->data);
    return sink->has_enough ? 0 : size;
}

static void describe(CURL *curl, const struct http_client_call *call, struct sink *sink, char *why)
{
    curl_easy_setopt(curl, CURLOPT_URL, call->url);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, why);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, call->headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, sink);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
    if (strcmp(call->method, "HEAD") == 0)
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    if (call->signing) {
        curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, call->signing);
        curl_easy_setopt(curl, CURLOPT_USERNAME, call->key_id);
        curl_easy_setopt(curl, CURLOPT_PASSWORD, call->secret);
    }
    if (call->body) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->body_size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->body);
    }
}

int http_client_perform(const struct http_client *client, struct http_client_call *call,
                        struct error *err)
{
    AUTO(curl_easy_cleanupp) CURL *curl = g_async_queue_try_pop(client->idle);
    struct sink sink = { .call = call, .bytes = g_string_new(NULL) };
    char why[CURL_ERROR_SIZE] = "";
    const char *address = NULL;

    curl = curl ? curl : curl_easy_init();
    describe(curl, call, &sink, why);
    client->prepare(curl, client->data);

    CURLcode result = curl_easy_perform(curl);
    g_clear_pointer(&call->reply, g_bytes_unref);
    call->reply = g_string_free_to_bytes(sink.bytes);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &call->status);
    curl_easy_getinfo(curl, CURLINFO_LOCAL_IP, &address);
    g_strlcpy(call->local_address, address ? address : "", sizeof(call->local_address));
    curl_easy_reset(curl);

    if (sink.has_enough)
        return 0;
    if (result == CURLE_WRITE_ERROR)
        return error_set(err, ERROR_DAMAGED, "the reply is over the limit of %zu bytes",
                         call->most_bytes);
    if (result != CURLE_OK) {
        /* The other connections are likely to be dead too, and each would cost a wait. */
        for (CURL *other; (other = g_async_queue_try_pop(client->idle));)
            curl_easy_cleanup(other);
        return error_set(err, ERROR_UNAVAILABLE, "%s", *why ? why : curl_easy_strerror(result));
    }
    if (g_async_queue_length(client->idle) < MAX_IDLE)
        g_async_queue_push(client->idle, TAKE(curl));
    return 0;
}

void http_client_call_clear(struct http_client_call *call)
{
    g_clear_pointer(&call->headers, curl_slist_free_all);
    g_clear_pointer(&call->reply, g_bytes_unref);
}
