#include "webhook/receiver_url.h"

#include "base/closed_ranges.h"
#include "net/upstream.h"

#include <arpa/inet.h>

enum { LOOKUP_MS = 10 * 1000, STOP_CHECK_MS = 100, HTTP_DEFAULT = 80, HTTPS_DEFAULT = 443 };

struct lookup {
    char *host;
    struct addrinfo *found;
    GAsyncQueue *done;
};

static GUri *parse(const char *url)
{
    return g_uri_parse(url, G_URI_FLAGS_ENCODED | G_URI_FLAGS_SCHEME_NORMALIZE, NULL);
}

/* With this form, GLib and libcurl cannot differ on which host the URL names. */
int receiver_url_check(const char *url, struct error *err)
{
    static const char form[] =
        "^https?://([a-z0-9_.-]+|\\[[0-9a-f:.]+\\])(:[1-9][0-9]{0,4})?([/?][!-~]*)?\\z";

    if (strlen(url) > RECEIVER_URL_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "url may have %d bytes", RECEIVER_URL_MAX_BYTES);

    g_autoptr(GUri) uri =
        g_regex_match_simple(form, url, G_REGEX_CASELESS | G_REGEX_RAW, 0) ? parse(url) : NULL;
    if (!uri)
        return error_set(err, ERROR_INVALID,
                         "url must be http:// or https://, a host, and perhaps a port and a path, "
                         "in ASCII and with no user and no spaces");
    return 0;
}

static void clear_lookup(void *data)
{
    struct lookup *lookup = data;

    g_free(lookup->host);
    g_clear_pointer(&lookup->found, freeaddrinfo);
    g_async_queue_unref(lookup->done);
}

static void lookup_unref(struct lookup *lookup)
{
    g_atomic_rc_box_release_full(lookup, clear_lookup);
}

DEFINE_CLEANUP(struct lookup *, lookup_unref)

static void *run_lookup(void *data)
{
    struct lookup *lookup = data;

    if (getaddrinfo(lookup->host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM },
                    &lookup->found) != 0)
        lookup->found = NULL;
    g_async_queue_push(lookup->done, lookup);
    lookup_unref(lookup);
    return NULL;
}

/* A name lookup cannot be interrupted, so it has a detached thread. Returns NULL if it fails. */
static struct lookup *look_up(const char *host, const atomic_bool *stop)
{
    AUTO(lookup_unrefp) struct lookup *lookup = g_atomic_rc_box_new0(struct lookup);

    *lookup = (struct lookup){ .host = g_strdup(host), .done = g_async_queue_new() };

    GThread *thread = g_thread_try_new("lookup", run_lookup, g_atomic_rc_box_acquire(lookup), NULL);
    if (!thread) {
        lookup_unref(lookup);
        return NULL;
    }
    g_thread_unref(thread);
    for (int waited_ms = 0; waited_ms < LOOKUP_MS && !(stop && *stop); waited_ms += STOP_CHECK_MS)
        if (g_async_queue_timeout_pop(lookup->done, STOP_CHECK_MS * G_TIME_SPAN_MILLISECOND))
            return lookup->found ? TAKE(lookup) : NULL;
    return NULL;
}

static char *address_text(const struct addrinfo *one)
{
    char text[NI_MAXHOST] = "";

    getnameinfo(one->ai_addr, one->ai_addrlen, text, sizeof(text), NULL, 0, NI_NUMERICHOST);
    return upstream_authority(text, 0, 0);
}

static struct policy *policy_of(const struct config_network *settings, const struct api_key *key,
                                struct error *err)
{
    AUTO_JSON *document = json_pack("{s:s, s:O}", "mode", "public", POLICY_CEILING, key->ceiling);
    AUTO_JSON *daemon_ceiling = config_network_ceiling(settings);

    return policy_new_under(document, daemon_ceiling, err);
}

/* Returns NULL if the policy allows the address, and otherwise the reason. */
static const char *deny(const struct policy *policy, const struct addrinfo *one, uint16_t port,
                        const char *name)
{
    if (one->ai_family != AF_INET)
        return "an IPv6 address";

    uint32_t address = ntohl(((const struct sockaddr_in *)(void *)one->ai_addr)->sin_addr.s_addr);
    return policy_denies(policy, (struct endpoint){ .address = address, .port = port },
                         upstream_is_host(address), name);
}

static int refuse(const char *host, const char *why, struct error *err)
{
    return error_set(err, ERROR_FORBIDDEN, "the key may not reach %.300s: %s", host, why);
}

static int find_proxy(GUri *proxy, const atomic_bool *stop, struct receiver_route *out,
                      struct error *err)
{
    const char *host = g_uri_get_host(proxy);

    if (g_hostname_is_ip_address(host))
        return 0;

    AUTO(lookup_unrefp) struct lookup *lookup = look_up(host, stop);
    if (!lookup)
        return error_set(err, ERROR_UNAVAILABLE, "the proxy's name does not resolve");

    GString *entry = g_string_new(NULL);
    g_string_printf(entry, "%s:%d", host,
                    g_uri_get_port(proxy) < 0 ? HTTP_DEFAULT : g_uri_get_port(proxy));
    for (const struct addrinfo *one = lookup->found; one; one = one->ai_next) {
        g_autofree char *address = address_text(one);

        g_string_append_printf(entry, "%c%s", one == lookup->found ? ':' : ',', address);
    }
    out->proxy_addresses = g_string_free(entry, FALSE);
    return 0;
}

int receiver_url_resolve(const char *url, const struct config_network *settings,
                         const struct api_key *key, const atomic_bool *stop,
                         struct receiver_route *out, struct error *err)
{
    g_autoptr(GUri) uri = parse(url);
    const char *host = g_uri_get_host(uri);
    int usual_port = strcmp(g_uri_get_scheme(uri), "https") == 0 ? HTTPS_DEFAULT : HTTP_DEFAULT;
    uint16_t port = (uint16_t)(g_uri_get_port(uri) < 0 ? usual_port : g_uri_get_port(uri));
    AUTO(policy_unrefp) struct policy *policy = key ? policy_of(settings, key, err) : NULL;
    char name[POLICY_NAME_BYTES];
    const char *why = NULL;

    *out = (struct receiver_route){ .is_proxied = settings->proxy,
                                    .addresses = g_ptr_array_new_with_free_func(g_free) };
    if (key && !policy)
        return -1;
    /* A name that the policy forbids is not looked up, since the query could carry data out. */
    if (!policy_normalise_name(host, strlen(host), name))
        name[0] = '\0';
    if (key && !g_hostname_is_ip_address(host) && (why = policy_denies_lookup(policy, name)))
        return refuse(host, why, err);

    AUTO(lookup_unrefp) struct lookup *lookup = look_up(host, stop);
    for (const struct addrinfo *one = lookup ? lookup->found : NULL; one; one = one->ai_next) {
        const char *denial = key ? deny(policy, one, port, name) : NULL;

        if (denial) {
            why = why && one->ai_family != AF_INET ? why : denial;
            continue;
        }
        g_ptr_array_add(out->addresses, address_text(one));
        /* As for guests, what has been opened in a closed range is reached directly. */
        if (closed_range_of(one->ai_addr) || closed_is_own_address(one->ai_addr))
            out->is_proxied = false;
    }

    /* Only the administrator's names are left to a proxy, which could lead anywhere with them. */
    if (out->is_proxied && !key)
        g_ptr_array_set_size(out->addresses, 0);
    else if (out->addresses->len == 0)
        return why ? refuse(host, why, err)
                   : error_set(err, ERROR_UNAVAILABLE, "%.300s does not resolve", host);
    return out->is_proxied ? find_proxy(settings->proxy, stop, out, err) : 0;
}

void receiver_route_clear(struct receiver_route *route)
{
    g_clear_pointer(&route->addresses, g_ptr_array_unref);
    g_clear_pointer(&route->proxy_addresses, g_free);
}
