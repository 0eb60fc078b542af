#include "cluster/etcd_gateway.h"

#include "base/file.h"
#include "base/lock.h"
#include "base/text.h"
#include "cluster/http_client.h"

#include <fcntl.h>
#include <stdatomic.h>

enum {
    CALL_TIMEOUT_MS = 3000,
    REPLY_MAX_BYTES = 256 * 1024 * 1024,
    PASSWORD_MAX_BYTES = 4096,
    SHOWN_MAX_BYTES = 200,
};

struct etcd_gateway {
    const struct config_cluster *config;
    GPtrArray *urls;
    atomic_uint preferred;
    struct http_client http_client;

    GMutex logging_in; /* a login costs etcd a tenth of a second of CPU, so threads share one */
    GMutex lock;       /* for `token` */
    char *token;       /* NULL before the first login */
};

static void prepare(CURL *curl, const void *data)
{
    const struct config_cluster *config = data;

    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)CALL_TIMEOUT_MS);
    if (config->etcd_ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, config->etcd_ca_file);
    curl_easy_setopt(curl, CURLOPT_SSLCERT, config->etcd_certificate);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, config->etcd_key);
}

struct etcd_gateway *etcd_gateway_new(const struct config_cluster *config)
{
    struct etcd_gateway *gateway = g_new0(struct etcd_gateway, 1);
    g_auto(GStrv) urls = g_strsplit_set(config->etcd, ", ", -1);

    gateway->config = config;
    gateway->urls = g_ptr_array_new_with_free_func(g_free);
    gateway->http_client = http_client_new(prepare, config);
    for (char **url = urls; *url; url++)
        if (**url)
            g_ptr_array_add(gateway->urls,
                            g_strndup(*url, strlen(*url) - (size_t)g_str_has_suffix(*url, "/")));
    gateway->preferred = g_random_int() % gateway->urls->len;
    return gateway;
}

void etcd_gateway_free(struct etcd_gateway *gateway)
{
    http_client_clear(&gateway->http_client);
    g_ptr_array_unref(gateway->urls);
    g_free(gateway->token);
    g_free(gateway);
}

struct question {
    const char *path;
    const char *body;
    bool (*is_last)(const json_t *message, const void *data); /* NULL but for a stream */
    const void *data;
};

struct stream {
    const struct question *question;
    json_t *messages;
    size_t parsed_bytes;
    bool ended;
};

/* Each message is a line. */
static bool read_messages(const GString *bytes, void *data)
{
    struct stream *stream = data;

    while (!stream->ended) {
        const char *start = bytes->str + stream->parsed_bytes;
        const char *end = memchr(start, '\n', bytes->len - stream->parsed_bytes);

        if (!end)
            break;

        AUTO_JSON *line = json_loadb(start, (size_t)(end - start), 0, NULL);
        json_t *message = json_object_get(line, "result");
        stream->parsed_bytes += (size_t)(end - start) + 1;
        stream->ended = json_array_append(stream->messages, message) == 0 &&
                        stream->question->is_last(message, stream->question->data);
    }
    return stream->ended;
}

/* etcd's codes do not tell these cases apart, so its own clients compare the messages too. */
static int errnum_of(const char *message)
{
    static const struct {
        const char *text;
        int errnum;
    } known[] = {
        { "invalid auth token", EKEYEXPIRED }, { "revision of auth store is old", EKEYEXPIRED },
        { "user name is empty", EKEYEXPIRED }, { "authentication failed", EKEYREJECTED },
        { "permission denied", EACCES },       { "has been compacted", ESTALE },
    };

    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strstr(message, known[i].text))
            return known[i].errnum;
    return 0;
}

static json_t *post(struct etcd_gateway *gateway, const char *base, const struct question *question,
                    const char *token, struct error *err)
{
    g_autofree char *url = g_strconcat(base, "/v3/", question->path, NULL);
    AUTO_JSON *messages = json_array();
    struct stream stream = { .question = question, .messages = messages };
    AUTO(http_client_call_clear)
    struct http_client_call call = { .method = "POST",
                                     .url = url,
                                     .headers = curl_slist_append(NULL, "Expect:"),
                                     .body = question->body,
                                     .body_size = strlen(question->body),
                                     .most_bytes = REPLY_MAX_BYTES,
                                     .has_enough = question->is_last ? read_messages : NULL,
                                     .data = &stream };

    http_client_add_header(&call, "Authorization", token);
    if (http_client_perform(&gateway->http_client, &call, err) < 0)
        return NULL;
    if (stream.ended)
        return json_pack("{s:O}", "messages", messages);

    AUTO_JSON *reply = json_loadb(g_bytes_get_data(call.reply, NULL), g_bytes_get_size(call.reply),
                                  JSON_DISABLE_EOF_CHECK, NULL);
    const json_t *failure = json_object_get(reply, "error"); /* an object, in a stream */
    const char *message = json_get_text(json_is_object(failure) ? failure : reply, "message");
    if (call.status == 200 && json_is_object(reply) && !failure && !question->is_last) {
        json_object_set_new(reply, "local_address", json_text(call.local_address));
        return TAKE(reply);
    }

    /* etcd refuses some requests before its gateway sees them, and then answers in plain text. */
    const char *body = call.status != 200 && g_bytes_get_size(call.reply) > 0
                           ? g_bytes_get_data(call.reply, NULL)
                           : "no reply of etcd's";
    g_autofree char *start = g_strndup(message ? message : body, SHOWN_MAX_BYTES);
    g_autofree char *shown = text_printable(g_strstrip(g_strdelimit(start, "\r\n", ' ')), -1);
    error_set(err, ERROR_UNAVAILABLE, "HTTP %ld: %s", call.status, shown);
    err->errnum = message ? errnum_of(message) : 0;
    return NULL;
}

static char *copy_token(struct etcd_gateway *gateway)
{
    LOCKED(&gateway->lock);
    return g_strdup(gateway->token);
}

/* The password is read at each login, so that it can be changed while the daemon runs. */
static char *make_login(const struct config_cluster *config, struct error *err)
{
    g_autoptr(GBytes) file =
        file_read(AT_FDCWD, config->etcd_password_file, PASSWORD_MAX_BYTES, err);
    g_auto(GStrv) lines = file ? text_lines(file, err) : NULL;

    if (lines && lines[0] && *lines[0]) {
        AUTO_JSON *login = json_pack("{s:o, s:o}", "name", json_text(config->etcd_user), "password",
                                     json_text(lines[0]));
        return json_encode(login, JSON_COMPACT);
    }
    if (lines)
        error_set(err, ERROR_INVALID, "the first line of %s is empty", config->etcd_password_file);
    err->errnum = EKEYREJECTED;
    return NULL;
}

/* Replaces the token `refused`, unless another thread has done so. */
static int log_in(struct etcd_gateway *gateway, const char *base, const char *refused,
                  struct error *err)
{
    LOCKED(&gateway->logging_in);
    g_autofree char *token = copy_token(gateway);

    if (g_strcmp0(token, refused) != 0)
        return 0;

    g_autofree char *body = make_login(gateway->config, err);
    const struct question question = { .path = "auth/authenticate", .body = body };
    AUTO_JSON *reply = body ? post(gateway, base, &question, NULL, err) : NULL;
    if (!reply)
        return -1;

    LOCKED(&gateway->lock);
    g_free(gateway->token);
    gateway->token = g_strdup(json_get_text(reply, "token"));
    return 0;
}

/*
 * Logs in only when etcd asks for that. So a node that has a user works both before and after
 * `etcdctl auth enable`. A call that was refused for its token has had no effect.
 */
static json_t *ask_member(struct etcd_gateway *gateway, const char *base,
                          const struct question *question, struct error *err)
{
    enum { MAX_LOGINS = 2 };

    for (int logins = 0;; logins++) {
        g_autofree char *token = copy_token(gateway);
        json_t *reply = post(gateway, base, question, token, err);

        if (reply || err->errnum != EKEYEXPIRED || !gateway->config->etcd_user ||
            logins == MAX_LOGINS || log_in(gateway, base, token, err) < 0)
            return reply;
    }
}

static void explain(const struct etcd_gateway *gateway, const char *base, struct error *err)
{
    int errnum = err->errnum;

    if (errnum == EKEYEXPIRED || errnum == EKEYREJECTED)
        error_set(err, ERROR_UNAVAILABLE,
                  "etcd at %s needs a login (%s); check etcd_user and etcd_password_file under "
                  "[cluster] in config.ini",
                  base, err->message);
    else if (errnum == EACCES)
        error_set(err, ERROR_UNAVAILABLE,
                  "etcd at %s refuses this user (%s); grant it readwrite on the prefix /ramet/%s/",
                  base, err->message, config_cluster_name(gateway->config));
    else
        error_set(err, ERROR_UNAVAILABLE, "etcd is unavailable at %s: %s", base, err->message);
    err->errnum = errnum;
}

json_t *etcd_gateway_stream(struct etcd_gateway *gateway, const char *path, json_t *request,
                            bool (*is_last)(const json_t *message, const void *data),
                            const void *data, struct error *err)
{
    g_autofree char *body = json_encode(request, JSON_COMPACT);
    const struct question question = { path, body, is_last, data };
    unsigned first = gateway->preferred;
    const char *base = NULL;

    json_decref(request);
    for (unsigned i = 0; i < gateway->urls->len; i++) {
        unsigned member = (first + i) % gateway->urls->len;

        base = gateway->urls->pdata[member];
        json_t *reply = ask_member(gateway, base, &question, err);
        if (reply) {
            gateway->preferred = member;
            return reply;
        }
        if (err->errnum) /* the other members would say the same */
            break;
    }
    explain(gateway, base, err);
    return NULL;
}

json_t *etcd_gateway_ask(struct etcd_gateway *gateway, const char *path, json_t *request,
                         struct error *err)
{
    return etcd_gateway_stream(gateway, path, request, NULL, NULL, err);
}
