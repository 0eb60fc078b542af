#include "webhook/post.h"

#include "base/text.h"
#include "net/upstream.h"
#include "webhook/payload.h"
#include "webhook/receiver_url.h"

enum {
    CONNECT_MS = 5 * 1000,
    ATTEMPT_MS = 30 * 1000,
    STOP_CHECK_MS = 100,
    MAX_ADDRESSES = 4,
    PROXY_PORT = 80,
    REPLY_MAX_BYTES = 64 * 1024,
};

struct poster poster_new(const struct config_network *settings, const atomic_bool *stop)
{
    return (struct poster){ curl_multi_init(), settings, stop };
}

void poster_clear(struct poster *poster)
{
    curl_multi_cleanup(TAKE(poster->connections));
}

/* Only the status counts. The body is read so that the connection can be used again. */
static size_t skip_reply(const char *bytes G_GNUC_UNUSED, size_t one G_GNUC_UNUSED, size_t size,
                         void *data)
{
    size_t *total = data;

    return (*total += size) > REPLY_MAX_BYTES ? 0 : size;
}

static struct curl_slist *headers_for(const struct webhook *webhook, const char *body)
{
    g_autofree char *delivery = text_random_uuid();
    g_autofree char *signature = payload_signature(webhook->secret, body);
    const char *const pairs[][2] = {
        { "Content-Type", "application/json" }, { "Expect", "" },
        { "e2b-webhook-id", webhook->id },      { "e2b-delivery-id", delivery },
        { "e2b-signature-version", "v1" },      { "e2b-signature", signature }
    };
    struct curl_slist *headers = NULL;

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        g_autofree char *line = g_strconcat(pairs[i][0], ": ", pairs[i][1], NULL);

        headers = curl_slist_append(headers, line);
    }
    return headers;
}

/* The variables that name proxies are ignored, as they are for guests. */
static void set_proxy(CURL *curl, GUri *proxy)
{
    g_autofree char *authority =
        proxy
            ? upstream_authority(g_uri_get_host(proxy),
                                 g_uri_get_port(proxy) < 0 ? PROXY_PORT : g_uri_get_port(proxy), 0)
            : g_strdup("");

    curl_easy_setopt(curl, CURLOPT_PROXY, authority);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
    if (proxy && g_uri_get_user(proxy)) {
        curl_easy_setopt(curl, CURLOPT_PROXYUSERNAME, g_uri_get_user(proxy));
        curl_easy_setopt(curl, CURLOPT_PROXYPASSWORD, g_uri_get_password(proxy));
    }
}

static CURLcode perform(const struct poster *poster, CURL *curl)
{
    int running = 1;
    int left;

    curl_multi_add_handle(poster->connections, curl);
    while (curl_multi_perform(poster->connections, &running) == CURLM_OK && running &&
           !*poster->stop)
        curl_multi_poll(poster->connections, NULL, 0, STOP_CHECK_MS, NULL);

    const CURLMsg *message = curl_multi_info_read(poster->connections, &left);
    CURLcode result = message ? message->data.result : CURLE_ABORTED_BY_CALLBACK;
    curl_multi_remove_handle(poster->connections, curl);
    return result;
}

/* The connection, or the proxy's tunnel, goes to `address` whatever the URL's name resolves to. */
static CURLcode perform_at(const struct poster *poster, CURL *curl, const char *address)
{
    g_autofree char *entry = g_strconcat("::", address, ":", NULL);
    AUTO(curl_slist_free_allp) struct curl_slist *pinned = curl_slist_append(NULL, entry);

    curl_easy_setopt(curl, CURLOPT_CONNECT_TO, pinned);

    CURLcode result = perform(poster, curl);
    curl_easy_setopt(curl, CURLOPT_CONNECT_TO, NULL);
    return result;
}

static CURLcode perform_on_route(const struct poster *poster, CURL *curl,
                                 const struct receiver_route *route)
{
    CURLcode result = route->addresses->len ? CURLE_COULDNT_CONNECT : perform(poster, curl);
    long sent_bytes = 0;

    for (guint i = 0; i < MIN(route->addresses->len, MAX_ADDRESSES) && !sent_bytes &&
                      (result == CURLE_COULDNT_CONNECT || result == CURLE_OPERATION_TIMEDOUT);
         i++) {
        result = perform_at(poster, curl, route->addresses->pdata[i]);
        curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
    }
    return result;
}

static int judge(CURLcode result, long status, struct error *err)
{
    bool is_busy = status == 408 || status == 429 || (status >= 502 && status <= 504);

    if (status < 200)
        return error_set(err, ERROR_UNAVAILABLE, "%s", curl_easy_strerror(result));
    if (status < 300)
        return 0;
    return error_set(err, is_busy ? ERROR_UNAVAILABLE : ERROR_INVALID,
                     "the receiver answered with status %ld%s", status,
                     status < 400 ? ", and no redirect is followed" : "");
}

int poster_send(struct poster *poster, const struct webhook *webhook, const struct api_key *key,
                const char *body, struct error *err)
{
    AUTO(receiver_route_clear) struct receiver_route route = { 0 };

    if (receiver_url_resolve(webhook->url, poster->settings, key, poster->stop, &route, err) < 0)
        return -1;

    AUTO(curl_slist_free_allp) struct curl_slist *headers = headers_for(webhook, body);
    AUTO(curl_slist_free_allp)
    struct curl_slist *known =
        route.proxy_addresses ? curl_slist_append(NULL, route.proxy_addresses) : NULL;
    AUTO(curl_easy_cleanupp) CURL *curl = curl_easy_init();
    size_t reply_bytes = 0;
    long status = 0;

    curl_easy_setopt(curl, CURLOPT_URL, webhook->url);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_MS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)ATTEMPT_MS);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ramet/" RAMET_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, skip_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply_bytes);
    curl_easy_setopt(curl, CURLOPT_RESOLVE, known);
    set_proxy(curl, route.is_proxied ? poster->settings->proxy : NULL);

    CURLcode result = perform_on_route(poster, curl, &route);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return judge(result, status, err);
}
