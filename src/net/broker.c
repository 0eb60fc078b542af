#include "net/broker.h"

#include "base/file.h"
#include "net/network.h"
#include "net/upstream.h"

#include <fcntl.h>

enum { SECRET_MAX_BYTES = 16 * 1024 };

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

/* A WebSocket opens with a GET, and then carries messages that no method or path restricts. */
bool broker_allows_request(const struct config_broker *broker, const struct http_head *head,
                           const char *target, const char **why)
{
    if (!broker_allows(broker, head->words[0], target, why))
        return false;
    *why = "a WebSocket needs 'websocket = true' in the broker's settings";
    return broker->websocket || !http_has_value(head, "upgrade", "websocket");
}

/* A secret's file is read for each request, so that the secret can be rotated without a restart. */
static char *read_secret(const struct config_broker *broker, struct error *err)
{
    const char *where = strchr(broker->source, ':') + 1;
    bool from_file = g_str_has_prefix(broker->source, "file:");
    g_autoptr(GBytes) file = from_file ? file_read(AT_FDCWD, where, SECRET_MAX_BYTES, err) : NULL;
    const char *text = file ? g_bytes_get_data(file, NULL) : from_file ? NULL : g_getenv(where);
    g_autofree char *secret = g_strstrip(g_strdup(text ? text : ""));

    if (*secret && http_is_one_line(secret, strlen(secret)))
        return TAKE(secret);
    error_set(err, ERROR_UNAVAILABLE,
              "its source, in the host's config.ini, is missing, empty or not one line");
    return NULL;
}

/* Returns the broker's header as {NAME: VALUE}. A secret need not be UTF-8. */
static json_t *header_with(const struct config_broker *broker, const char *secret)
{
    const char *colon = strchr(broker->header, ':');
    g_autofree char *name = g_strndup(broker->header, (size_t)(colon - broker->header));
    g_autoptr(GString) value = g_string_new(colon + 1 + strspn(colon + 1, " "));

    g_string_replace(value, CONFIG_SECRET_MARK, secret, 1);
    return json_pack("{s:o}", name, json_string_nocheck(value->str));
}

/* An upstream without TLS is on loopback, and its secret is not for a proxy to read. */
static int connect_upstream(struct exchange *exchange, const struct config_broker *broker,
                            struct error *err)
{
    const struct config_upstream *to = &broker->upstream;
    struct flow *flow = exchange->flow;
    bool by_proxy = flow->network->settings->proxy && !broker->direct && to->has_tls;

    if ((by_proxy ? upstream_tunnel : upstream_connect_name)(flow, to->host, to->port, err) < 0)
        return -1;
    exchange->server.fd = flow->remote;
    return to->has_tls ? stream_connect_tls(&exchange->server, to->host, broker->ca_file, err) : 0;
}

static int forward(struct exchange *exchange, const struct config_broker *broker,
                   struct forwarding forwarding, struct error *err)
{
    const struct config_upstream *to = &broker->upstream;
    g_autofree char *secret = read_secret(broker, err);

    if (!secret)
        return -1;

    g_autofree char *host =
        upstream_authority(to->host, to->port, to->has_tls ? HTTPS_PORT : HTTP_PORT);
    AUTO_JSON *headers = header_with(broker, secret);
    forwarding.host = host;
    forwarding.headers = headers;
    forwarding.secrets = (const char *[]){ secret, NULL };
    if ((!exchange_has_server(exchange) && connect_upstream(exchange, broker, err) < 0) ||
        exchange_forward(exchange, &forwarding, err) < 0)
        return error_wrap(err, "its upstream");
    return 0;
}

void broker_forward(struct exchange *exchange, const struct config_broker *broker,
                    const char *target)
{
    const struct forwarding forwarding = { .target = target,
                                           .is_strict = true,
                                           .attempt = { .protocol = "broker",
                                                        .name = broker->name } };
    struct error err;

    if (forward(exchange, broker, forwarding, &err) < 0)
        exchange_refuse(exchange, &forwarding.attempt, 502, err.message);
}

char *broker_rooted(const char *rest)
{
    return g_strconcat(*rest == '/' ? "" : "/", rest, NULL);
}

static void serve_identity(struct exchange *exchange)
{
    AUTO_JSON *document = network_document(exchange->flow->network);
    AUTO_JSON *identity = network_identity(exchange->flow->network);
    const json_t *brokers = json_object_get(document, "brokers");

    json_object_set_new(identity, "brokers", brokers ? json_deep_copy(brokers) : json_array());

    g_autofree char *text = json_encode(identity, 0);
    exchange_respond(exchange, 200, "application/json", text);
}

static void serve_brokered(struct exchange *exchange)
{
    const char *path = exchange->head.words[1] + 1;
    g_autofree char *name = g_strndup(path, strcspn(path, "/?"));
    g_autofree char *rooted = broker_rooted(path + strlen(name));
    const struct config_broker *broker = config_broker(exchange->flow->network->settings, name);
    const char *why = "this sandbox has no broker of that name";

    if (!broker || !flow_use_broker(exchange->flow, broker->name) ||
        !broker_allows_request(broker, &exchange->head, rooted, &why)) {
        exchange_refuse(exchange, &(struct attempt){ .protocol = "broker", .name = name }, 403,
                        why);
        return;
    }

    g_autofree char *target = g_strconcat(broker->upstream.path, rooted, NULL);
    broker_forward(exchange, broker, target);
}

void broker_serve(struct flow *flow)
{
    AUTO(exchange_end) struct exchange exchange = exchange_begin(flow);

    if (!exchange_next(&exchange))
        return;
    if (strcmp(exchange.head.words[1], "/" CONFIG_IDENTITY_PATH) == 0)
        serve_identity(&exchange);
    else
        serve_brokered(&exchange);
}
