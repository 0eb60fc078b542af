#include "image/oci/fetch.h"

#include "base/curl.h"
#include "image/oci/reference.h"

#define BETWEEN " \t,"

enum {
    REDIRECTS_MAX = 8,
    CONNECT_TIMEOUT_S = 20,
    STALL_TIMEOUT_S = 60,
    STALL_BYTES_PER_S = 100,
    BUFFER_BYTES = 256 * 1024,
    TEXT_KEPT_BYTES = 4096,
    TEXT_MAX_BYTES = 1024 * 1024,
};

struct hop {
    const struct fetch_settings *route;
    const struct fetch *fetch;
    struct fetch_result *result;
    CURL *curl;
    size_t text_bytes;
    bool failed; /* One of our callbacks has failed, and has set `err`. */
    struct error *err;
};

static size_t on_body(char *bytes, size_t one, size_t size, void *data)
{
    struct hop *hop = data;
    struct fetch_result *result = hop->result;

    (void)one;
    curl_easy_getinfo(hop->curl, CURLINFO_RESPONSE_CODE, &result->status);
    if (result->status == 200 || result->status == 206) {
        hop->failed =
            hop->fetch->receive(hop->fetch->data, result->status == 206, bytes, size, hop->err) < 0;
        return hop->failed ? 0 : size;
    }
    g_string_append_len(result->text, bytes,
                        (gssize)MIN(size, TEXT_KEPT_BYTES - result->text->len));
    return (hop->text_bytes += size) > TEXT_MAX_BYTES ? 0 : size;
}

static int on_progress(void *data, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up)
{
    struct hop *hop = data;

    (void)down_total;
    (void)down;
    (void)up_total;
    (void)up;
    if (!hop->route->goes_on(hop->route->data))
        hop->failed = error_set(hop->err, ERROR_CANCELLED, "it was given up");
    return hop->failed;
}

static bool same_origin(GUri *a, GUri *b)
{
    return g_strcmp0(g_uri_get_scheme(a), g_uri_get_scheme(b)) == 0 &&
           g_ascii_strcasecmp(g_uri_get_host(a), g_uri_get_host(b)) == 0 &&
           g_uri_get_port(a) == g_uri_get_port(b);
}

/* libcurl gets the URL as we parsed it, so that it cannot disagree with us about the host. */
static GUri *parse_url(const char *url, struct error *err)
{
    g_autoptr(GUri) uri =
        g_uri_parse(url, G_URI_FLAGS_ENCODED | G_URI_FLAGS_SCHEME_NORMALIZE, NULL);

    if (uri && g_uri_get_host(uri) && !g_uri_get_userinfo(uri) &&
        g_strv_contains((const char *[]){ "http", "https", NULL }, g_uri_get_scheme(uri)))
        return TAKE(uri);
    error_set(err, ERROR_INVALID, "the registry named an address that is not a plain HTTP URL");
    return NULL;
}

static struct curl_slist *add_header(struct curl_slist *headers, const char *name,
                                     const char *value)
{
    g_autofree char *line = g_strconcat(name, ": ", value, NULL);

    return value ? curl_slist_append(headers, g_strdelimit(line, "\r\n", ' ')) : headers;
}

static void prepare(struct hop *hop, GUri *uri)
{
    const struct fetch_settings *route = hop->route;
    g_autofree char *url = g_uri_to_string(uri);
    g_autofree char *range = hop->fetch->from ? g_strdup_printf("%lu-", hop->fetch->from) : NULL;
    CURL *curl = hop->curl;

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ramet/" RAMET_VERSION);
    curl_easy_setopt(curl, CURLOPT_PROXY,
                     reference_host_is_loopback(g_uri_get_host(uri)) ? "" : route->proxy);
    curl_easy_setopt(curl, CURLOPT_RANGE, range);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_BYTES_PER_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, hop);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, hop);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (route->authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB,
                         (&(struct curl_blob){ (void *)route->authorities,
                                               strlen(route->authorities), CURL_BLOB_COPY }));
}

static char *copy_header(CURL *curl, const char *name)
{
    g_autoptr(GString) values = g_string_new(NULL);
    struct curl_header *header;

    for (size_t i = 0; curl_easy_header(curl, name, i, CURLH_HEADER, -1, &header) == CURLHE_OK; i++)
        g_string_append_printf(values, "%s%s", i ? ", " : "", header->value);
    return values->len ? g_string_free(TAKE(values), FALSE) : NULL;
}

/* Makes one request. If the response is a redirect, sets `*next` to its target. */
static int run_hop(struct hop hop, GUri *uri, bool own_origin, char **next)
{
    AUTO(curl_easy_cleanupp) CURL *curl = hop.curl = curl_easy_init();
    AUTO(curl_slist_free_allp)
    struct curl_slist *headers = add_header(NULL, "Accept", hop.fetch->accept);
    struct fetch_result *result = hop.result;
    char detail[CURL_ERROR_SIZE] = "";
    curl_off_t retry_after = 0;
    const char *location = NULL;

    prepare(&hop, uri);
    headers = add_header(headers, "Authorization", own_origin ? hop.fetch->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    if (hop.fetch->form && own_origin)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, hop.fetch->form);

    CURLcode outcome = curl_easy_perform(curl);
    if (hop.failed)
        return -1;
    if (outcome != CURLE_OK) {
        bool lasting = outcome == CURLE_PEER_FAILED_VERIFICATION ||
                       outcome == CURLE_SSL_CACERT_BADFILE || outcome == CURLE_UNSUPPORTED_PROTOCOL;

        return error_set(hop.err, lasting ? ERROR_INVALID : ERROR_UNAVAILABLE, "%s: %s",
                         g_uri_get_host(uri), detail[0] ? detail : curl_easy_strerror(outcome));
    }
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &result->status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
    result->retry_after_s = retry_after;
    result->challenge = own_origin ? copy_header(curl, "WWW-Authenticate") : NULL;
    result->digest = copy_header(curl, "Docker-Content-Digest");
    *next = g_strdup(location);
    return 0;
}

/* Redirects are followed here, so that our rules, not libcurl's, decide where credentials go. */
int fetch_run(const struct fetch_settings *route, const struct fetch *fetch,
              struct fetch_result *result, struct error *err)
{
    const struct hop hop = { .route = route, .fetch = fetch, .result = result, .err = err };
    g_autoptr(GUri) first = parse_url(fetch->url, err);
    g_autofree char *url = g_strdup(fetch->url);

    for (int hops = 0; first && hops <= REDIRECTS_MAX; hops++) {
        g_autoptr(GUri) uri = parse_url(url, err);

        if (uri && strcmp(g_uri_get_scheme(first), "https") == 0 &&
            strcmp(g_uri_get_scheme(uri), "https") != 0)
            return error_set(err, ERROR_INVALID, "%s redirected from HTTPS to plain HTTP",
                             g_uri_get_host(first));
        fetch_result_clear(result);
        result->text = g_string_new(NULL);
        g_clear_pointer(&url, g_free);
        if (!uri || run_hop(hop, uri, same_origin(first, uri), &url) < 0)
            return -1;
        if (!url)
            return 0;
    }
    return first ? error_set(err, ERROR_INVALID, "there were over %d redirects", REDIRECTS_MAX)
                 : -1;
}

void fetch_result_clear(struct fetch_result *result)
{
    g_free(result->challenge);
    g_free(result->digest);
    if (result->text)
        g_string_free(result->text, TRUE);
    *result = (struct fetch_result){ 0 };
}

/* Reads a value that may be quoted, and returns the position after it. */
static const char *read_value(const char *at, GString *value)
{
    if (*at != '"') {
        g_string_append_len(value, at, (gssize)strcspn(at, BETWEEN));
        return at + value->len;
    }
    for (at++; *at && *at != '"'; at++) {
        at += at[0] == '\\' && at[1];
        g_string_append_c(value, *at);
    }
    return at + (*at == '"');
}

json_t *challenge_parse(const char *header)
{
    json_t *schemes = json_object();
    json_t *parameters = NULL;

    for (const char *at = header; *(at += strspn(at, BETWEEN));) {
        g_autofree char *word = g_ascii_strdown(at, (gssize)strcspn(at, BETWEEN "="));
        g_autoptr(GString) value = g_string_new(NULL);

        at += strlen(word);
        at += strspn(at, " \t");
        if (*at == '=') {
            at = read_value(at + 1 + strspn(at + 1, " \t"), value);
            json_object_set_new(parameters, word, json_text(value->str));
        } else {
            json_object_set_new(schemes, word, json_object());
            parameters = json_object_get(schemes, word);
        }
    }
    return schemes;
}
