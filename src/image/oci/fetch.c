#include "image/oci/fetch.h"

#include "base/curl.h"
#include "image/oci/reference.h"

#include <netinet/in.h>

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
    bool has_socket;
    const char *refused; /* What lies at an address that was refused. */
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

static bool is_plain_host(const char *host)
{
    return host && (g_hostname_is_ip_address(host) ||
                    g_regex_match_simple("^[A-Za-z0-9._-]+\\z", host, 0, 0));
}

/*
 * libcurl gets the URL as we parsed it. GLib decodes escapes in the host and does not write them
 * back, so only a plain host is the same for both.
 */
static GUri *parse_url(const char *url, struct error *err)
{
    g_autoptr(GUri) uri =
        g_uri_parse(url, G_URI_FLAGS_ENCODED | G_URI_FLAGS_SCHEME_NORMALIZE, NULL);

    if (uri && is_plain_host(g_uri_get_host(uri)) && !g_uri_get_userinfo(uri) &&
        g_strv_contains((const char *[]){ "http", "https", NULL }, g_uri_get_scheme(uri)))
        return TAKE(uri);
    error_set(err, ERROR_INVALID, "the registry named an address that is not a plain HTTP URL");
    return NULL;
}

static char *origin_of(GUri *uri)
{
    g_autofree char *host = g_ascii_strdown(g_uri_get_host(uri), -1);

    return g_uri_join(G_URI_FLAGS_ENCODED, g_uri_get_scheme(uri), NULL, host, g_uri_get_port(uri),
                      "", NULL, NULL);
}

char *fetch_origin(const char *url, struct error *err)
{
    g_autoptr(GUri) uri = parse_url(url, err);

    return uri ? origin_of(uri) : NULL;
}

bool fetch_origin_continues(const char *first, const char *later)
{
    g_autoptr(GString) secured = g_string_new(first);

    if (g_str_has_prefix(first, "http:") && g_str_has_suffix(first, ":80"))
        g_string_append(g_string_truncate(secured, secured->len - strlen("80")), "443");
    g_string_replace(secured, "http://", "https://", 1);
    return strcmp(later, first) == 0 || strcmp(later, secured->str) == 0;
}

static void set_route(CURL *curl, const struct fetch_settings *route, GUri *uri)
{
    g_autofree char *url = g_uri_to_string(uri);

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROXY,
                     reference_host_is_loopback(g_uri_get_host(uri)) ? "" : route->proxy);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
}

static curl_socket_t on_trial_socket(void *is_proxy, curlsocktype purpose G_GNUC_UNUSED,
                                     struct curl_sockaddr *address)
{
    *(bool *)is_proxy = address->family != AF_INET ||
                        ((struct sockaddr_in *)&address->addr)->sin_addr.s_addr != INADDR_NONE;
    return CURL_SOCKET_BAD;
}

/*
 * libcurl decides that by several variables, and before 8.7 does not tell. So a trial, which opens
 * no socket, shows where it would connect.
 */
static bool uses_proxy(const struct fetch_settings *route, GUri *uri)
{
    AUTO(curl_easy_cleanupp) CURL *curl = curl_easy_init();
    AUTO(curl_slist_free_allp)
    struct curl_slist *if_direct = curl_slist_append(NULL, "::255.255.255.255:");
    bool is_proxy = false;

    set_route(curl, route, uri);
    curl_easy_setopt(curl, CURLOPT_CONNECT_TO, if_direct);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_trial_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, &is_proxy);
    curl_easy_perform(curl);
    return is_proxy;
}

/* libcurl calls this with each address that it is about to connect to. */
static curl_socket_t on_socket(void *data, curlsocktype purpose G_GNUC_UNUSED,
                               struct curl_sockaddr *address)
{
    struct hop *hop = data;

    hop->refused = reach_refuse_address(hop->route->reach, hop->result->origin, &address->addr);
    if (hop->refused)
        return CURL_SOCKET_BAD;

    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    hop->has_socket |= fd >= 0;
    return fd;
}

static bool may_lie_anywhere(const struct fetch_settings *route, const char *host)
{
    for (char *const *name = route->any_range; name && *name; name++)
        if (g_ascii_strcasecmp(*name, host) == 0)
            return true;
    return false;
}

static int refuse_host(const char *host, const char *what, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "%.300s leads to %s, where the registry is not; to allow that, add the host "
                     "to redirect_hosts under [images] in config.ini",
                     host, what);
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
    g_autofree char *range = hop->fetch->from ? g_strdup_printf("%lu-", hop->fetch->from) : NULL;
    CURL *curl = hop->curl;

    set_route(curl, route, uri);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ramet/" RAMET_VERSION);
    curl_easy_setopt(curl, CURLOPT_RANGE, range);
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

/* Makes the request, unless it would go where the registry may not lead. */
static int perform(struct hop *hop, GUri *uri)
{
    struct reach *reach = hop->route->reach;
    const char *origin = hop->result->origin;
    const char *host = g_uri_get_host(uri);
    bool is_checked = !may_lie_anywhere(hop->route, host);
    bool is_proxied = uses_proxy(hop->route, uri);
    char detail[CURL_ERROR_SIZE] = "";
    const char *address = "";

    if (is_checked && is_proxied && (hop->refused = reach_refuse_name(reach, origin, host)))
        return refuse_host(host, hop->refused, hop->err);
    if (is_checked && !is_proxied) {
        curl_easy_setopt(hop->curl, CURLOPT_OPENSOCKETFUNCTION, on_socket);
        curl_easy_setopt(hop->curl, CURLOPT_OPENSOCKETDATA, hop);
    }
    curl_easy_setopt(hop->curl, CURLOPT_ERRORBUFFER, detail);

    CURLcode outcome = curl_easy_perform(hop->curl);
    curl_easy_setopt(hop->curl, CURLOPT_ERRORBUFFER, NULL);
    if (hop->failed)
        return -1;
    if (hop->refused && !hop->has_socket)
        return refuse_host(host, hop->refused, hop->err);
    if (outcome != CURLE_OK) {
        bool lasting = outcome == CURLE_PEER_FAILED_VERIFICATION ||
                       outcome == CURLE_SSL_CACERT_BADFILE || outcome == CURLE_UNSUPPORTED_PROTOCOL;

        return error_set(hop->err, lasting ? ERROR_INVALID : ERROR_UNAVAILABLE, "%s: %s", host,
                         detail[0] ? detail : curl_easy_strerror(outcome));
    }
    curl_easy_getinfo(hop->curl, CURLINFO_PRIMARY_IP, &address);
    if (!reach->origin)
        reach_note_registry(reach, origin, is_proxied ? host : address, is_proxied);
    return 0;
}

/* Makes one request. If the response is a redirect, sets `*next` to its target. */
static int run_hop(struct hop hop, GUri *uri, const char *first_origin, char **next)
{
    AUTO(curl_easy_cleanupp) CURL *curl = hop.curl = curl_easy_init();
    AUTO(curl_slist_free_allp)
    struct curl_slist *headers = add_header(NULL, "Accept", hop.fetch->accept);
    struct fetch_result *result = hop.result;
    curl_off_t retry_after = 0;
    const char *location = NULL;

    result->origin = origin_of(uri);
    prepare(&hop, uri);
    headers = add_header(headers, "Authorization",
                         json_get_text(hop.fetch->authorizations, result->origin));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    if (hop.fetch->form && strcmp(result->origin, first_origin) == 0)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, hop.fetch->form);
    if (perform(&hop, uri) < 0)
        return -1;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &result->status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
    result->retry_after_s = retry_after;
    result->challenge = copy_header(curl, "WWW-Authenticate");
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
    g_autofree char *first_origin = first ? origin_of(first) : NULL;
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
        if (!uri || run_hop(hop, uri, first_origin, &url) < 0)
            return -1;
        if (!url)
            return 0;
    }
    return first ? error_set(err, ERROR_INVALID, "there were over %d redirects", REDIRECTS_MAX)
                 : -1;
}

void fetch_result_clear(struct fetch_result *result)
{
    g_free(result->origin);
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
