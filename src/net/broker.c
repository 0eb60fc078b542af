#include "net/broker.h"

#include "base/file.h"
#include "net/forwarding.h"

#include <fcntl.h>
#include <sys/socket.h>

enum { HEAD_TIMEOUT_MS = 60 * 1000, SECRET_MAX_BYTES = 16 * 1024 };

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

/* A server may decode a path and then tidy it, so it must be allowed both ways and need no tidying.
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

/* A file is read for each request, so that it can be replaced. */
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
    AUTO_JSON *identity = json_copy(flow->network->identity);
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
    struct forwarding forwarding = { .flow = flow,
                                     .head = head,
                                     .input = input,
                                     .target = rooted,
                                     .broker = config_broker(flow->network->settings, name) };
    const char *why = "this sandbox has no broker of that name";
    struct error err;

    if (!forwarding.broker || !flow_use_broker(flow, forwarding.broker->name) ||
        !broker_allows(forwarding.broker, head->words[0], rooted, &why)) {
        refuse(flow, name, 403, why);
        return;
    }

    g_autofree char *secret = read_secret(forwarding.broker, &err);
    forwarding.secret = secret;
    if (!secret || forwarding_run(&forwarding, &err) < 0)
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
        if (!flow_read(flow->guest, input, wait))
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

    /* Closing with a body unread would reset the connection before the guest has the answer. */
    shutdown(flow->guest, SHUT_WR);
    for (wait = wait_for_ms(HEAD_TIMEOUT_MS);
         flow_read(flow->guest, input, wait) && clock_monotonic_ms() < wait.deadline_ms;)
        g_byte_array_set_size(input, 0);
}
