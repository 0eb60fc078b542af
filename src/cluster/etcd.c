#include "cluster/etcd.h"

#include "base/text.h"
#include "cluster/http_client.h"

#include <stdatomic.h>

enum { CALL_TIMEOUT_MS = 3000, PAGE_ENTRIES = 200, REPLY_MAX_BYTES = 256 * 1024 * 1024 };

struct etcd {
    const struct config_cluster *config;
    const struct keys *keys;
    char *prefix;
    GPtrArray *urls;
    atomic_uint preferred;
    struct http_client http_client;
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

struct etcd *etcd_new(const struct config_cluster *config, const struct keys *keys)
{
    struct etcd *etcd = g_new0(struct etcd, 1);
    g_auto(GStrv) urls = g_strsplit_set(config->etcd, ", ", -1);

    etcd->config = config;
    etcd->keys = keys;
    etcd->prefix = g_strdup_printf("/ramet/%s/", config->name ? config->name : "default");
    etcd->urls = g_ptr_array_new_with_free_func(g_free);
    etcd->http_client = http_client_new(prepare, config);
    for (char **url = urls; *url; url++)
        if (**url)
            g_ptr_array_add(etcd->urls,
                            g_strndup(*url, strlen(*url) - (size_t)g_str_has_suffix(*url, "/")));
    etcd->preferred = g_random_int() % etcd->urls->len;
    return etcd;
}

void etcd_free(struct etcd *etcd)
{
    http_client_clear(&etcd->http_client);
    g_ptr_array_unref(etcd->urls);
    g_free(etcd->prefix);
    g_free(etcd);
}

static json_t *ask_member(struct etcd *etcd, const char *base, const char *path, const char *body,
                          struct error *err)
{
    g_autofree char *url = g_strconcat(base, "/v3/", path, NULL);
    AUTO(http_client_call_clear)
    struct http_client_call call = { .method = "POST",
                                     .url = url,
                                     .headers = curl_slist_append(NULL, "Expect:"),
                                     .body = body,
                                     .body_size = strlen(body),
                                     .most_bytes = REPLY_MAX_BYTES };

    if (http_client_perform(&etcd->http_client, &call, err) < 0)
        return NULL;

    AUTO_JSON *reply = json_loadb(g_bytes_get_data(call.reply, NULL), g_bytes_get_size(call.reply),
                                  JSON_DISABLE_EOF_CHECK, NULL);
    const json_t *failure = json_object_get(reply, "error"); /* an object, in a stream */
    const char *message = json_get_text(json_is_object(failure) ? failure : reply, "message");
    if (call.status == 200 && json_is_object(reply) && !failure) {
        json_object_set_new(reply, "local_address", json_text(call.local_address));
        return TAKE(reply);
    }

    g_autofree char *shown = text_printable(message ? message : "no reply of etcd's", -1);
    error_set(err, ERROR_UNAVAILABLE, "HTTP %ld: %.200s", call.status, shown);
    return NULL;
}

/* Sends `request`, which it consumes, to each etcd member in turn until a member answers. */
static json_t *ask(struct etcd *etcd, const char *path, json_t *request, struct error *err)
{
    g_autofree char *body = json_encode(request, JSON_COMPACT);
    unsigned first = etcd->preferred;
    const char *base = NULL;

    json_decref(request);
    for (unsigned i = 0; i < etcd->urls->len; i++) {
        unsigned member = (first + i) % etcd->urls->len;

        base = etcd->urls->pdata[member];
        json_t *reply = ask_member(etcd, base, path, body, err);
        if (reply) {
            etcd->preferred = member;
            return reply;
        }
    }
    error_set(err, ERROR_UNAVAILABLE, "etcd is unavailable at %s: %s", base, err->message);
    return NULL;
}

/* The gateway writes 64-bit numbers as text, and leaves out those that are 0. */
static int64_t number_of(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);

    return text ? g_ascii_strtoll(text, NULL, 10) : 0;
}

static json_t *number(int64_t value)
{
    return json_sprintf("%ld", value);
}

static GBytes *bytes_of(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);

    return text ? text_decode_base64(text) : NULL;
}

static json_t *wire_key(const struct etcd *etcd, const char *key)
{
    g_autofree char *whole = g_strconcat(etcd->prefix, key, NULL);

    return json_base64(whole, strlen(whole));
}

static json_t *read_entry(const struct etcd *etcd, const json_t *pair, struct error *err)
{
    g_autoptr(GBytes) name = bytes_of(pair, "key");
    g_autoptr(GBytes) sealed = bytes_of(pair, "value");
    g_autofree char *whole = name && g_bytes_get_size(name)
                                 ? g_strndup(g_bytes_get_data(name, NULL), g_bytes_get_size(name))
                                 : g_strdup("");
    g_autofree char *key = text_printable(whole + MIN(strlen(whole), strlen(etcd->prefix)), -1);
    json_t *value = keys_unseal(etcd->keys, key, sealed, err);

    if (!value) {
        error_wrap(err, "in etcd, under %s", etcd->prefix);
        return NULL;
    }
    return json_pack("{s:s, s:o, s:I, s:I, s:I}", "key", key, "value", value, "revision",
                     (json_int_t)number_of(pair, "mod_revision"), "created",
                     (json_int_t)number_of(pair, "create_revision"), "lease",
                     (json_int_t)number_of(pair, "lease"));
}

static json_t *ask_for(struct etcd *etcd, const char *key, struct error *err)
{
    return ask(etcd, "kv/range", json_pack("{s:o}", "key", wire_key(etcd, key)), err);
}

char *etcd_local_address(struct etcd *etcd, struct error *err)
{
    AUTO_JSON *reply = ask_for(etcd, "", err);

    return g_strdup(json_get_text(reply, "local_address"));
}

json_t *etcd_get(struct etcd *etcd, const char *key, struct error *err)
{
    AUTO_JSON *reply = ask_for(etcd, key, err);
    const json_t *pair = json_array_get(json_object_get(reply, "kvs"), 0);

    if (!reply)
        return NULL;
    return pair ? read_entry(etcd, pair, err) : json_object();
}

json_t *etcd_list(struct etcd *etcd, struct etcd_range *range, struct error *err)
{
    g_autofree char *from = g_strdup(range->prefix);
    g_autofree char *end = g_strconcat(range->prefix, "\xff", NULL);
    AUTO_JSON *entries = json_array();

    range->revision = 0;
    for (bool more = true; more;) {
        AUTO_JSON *reply = ask(etcd, "kv/range",
                               json_pack("{s:o, s:o, s:o, s:o, s:o}", "key", wire_key(etcd, from),
                                         "range_end", wire_key(etcd, end), "limit",
                                         number(range->most ? (int64_t)range->most : PAGE_ENTRIES),
                                         "revision", number(range->revision), "min_mod_revision",
                                         number(range->after ? range->after + 1 : 0)),
                               err);
        const json_t *pairs = json_object_get(reply, "kvs");

        if (!reply)
            return NULL;
        for (size_t i = 0; i < json_array_size(pairs); i++)
            if (json_array_append_new(entries, read_entry(etcd, json_array_get(pairs, i), err)) < 0)
                return NULL;
        if (!range->revision)
            range->revision = number_of(json_object_get(reply, "header"), "revision");
        more = !range->most && json_get_flag(reply, "more") && json_array_size(pairs) > 0;
        g_free(from);
        from =
            g_strconcat(json_get_text(json_array_get(entries, json_array_size(entries) - 1), "key"),
                        "\x01", NULL);
    }
    return TAKE(entries);
}

json_t *etcd_values(struct etcd *etcd, const char *prefix, struct error *err)
{
    AUTO_JSON *entries = etcd_list(etcd, &(struct etcd_range){ .prefix = prefix }, err);
    json_t *values = entries ? json_array() : NULL;

    for (size_t i = 0; i < json_array_size(entries); i++)
        json_array_append(values, etcd_value(json_array_get(entries, i)));
    return values;
}

json_t *etcd_begin(void)
{
    return json_pack("{s:[], s:[]}", "compare", "success");
}

static void compare(const struct etcd *etcd, json_t *txn, const char *key, const char *target,
                    const char *result, const char *member, int64_t value)
{
    json_array_append_new(json_object_get(txn, "compare"),
                          json_pack("{s:o, s:s, s:s, s:o}", "key", wire_key(etcd, key), "target",
                                    target, "result", result, member, number(value)));
}

void etcd_if_revision(const struct etcd *etcd, json_t *txn, const char *key, int64_t revision)
{
    compare(etcd, txn, key, "MOD", "EQUAL", "mod_revision", revision);
}

void etcd_if_created(const struct etcd *etcd, json_t *txn, const char *key, int64_t revision)
{
    compare(etcd, txn, key, "CREATE", "EQUAL", "create_revision", revision);
}

void etcd_if_present(const struct etcd *etcd, json_t *txn, const char *key)
{
    compare(etcd, txn, key, "CREATE", "GREATER", "create_revision", 0);
}

void etcd_then_put(const struct etcd *etcd, json_t *txn, const char *key, const json_t *value,
                   int64_t lease)
{
    g_autoptr(GBytes) sealed = keys_seal(etcd->keys, key, value);

    json_array_append_new(
        json_object_get(txn, "success"),
        json_pack("{s:{s:o, s:o, s:o}}", "request_put", "key", wire_key(etcd, key), "value",
                  json_base64(g_bytes_get_data(sealed, NULL), g_bytes_get_size(sealed)), "lease",
                  number(lease)));
}

void etcd_then_delete(const struct etcd *etcd, json_t *txn, const char *key)
{
    json_array_append_new(
        json_object_get(txn, "success"),
        json_pack("{s:{s:o}}", "request_delete_range", "key", wire_key(etcd, key)));
}

static const json_t *first_put(const json_t *txn)
{
    const json_t *step;
    size_t i;

    json_array_foreach (json_object_get(txn, "success"), i, step)
        if (json_object_get(step, "request_put"))
            return json_object_get(step, "request_put");
    return NULL;
}

/*
 * An etcd member may commit the transaction and then fail to answer, so that the retry at the next
 * member is refused. No two sealed values are alike, so finding our own value under the key tells
 * that case from a lost race.
 */
int etcd_commit(struct etcd *etcd, const json_t *txn, struct error *err)
{
    const json_t *put = first_put(txn);
    json_t *request = json_copy((json_t *)txn);
    const char *there = NULL;

    if (put)
        json_object_set_new(
            request, "failure",
            json_pack("[{s:{s:O}}]", "request_range", "key", json_object_get(put, "key")));

    AUTO_JSON *reply = ask(etcd, "kv/txn", request, err);
    if (!reply)
        return -1;
    return json_get_flag(reply, "succeeded") ||
           (json_unpack(reply, "{s:[{s:{s:[{s:s}]}}]}", "responses", "response_range", "kvs",
                        "value", &there) == 0 &&
            g_strcmp0(there, json_get_text(put, "value")) == 0);
}

int etcd_put(struct etcd *etcd, const char *key, const json_t *value, int64_t lease,
             struct error *err)
{
    AUTO_JSON *txn = etcd_begin();

    etcd_then_put(etcd, txn, key, value, lease);
    return etcd_commit(etcd, txn, err) < 0 ? -1 : 0;
}

int etcd_add(struct etcd *etcd, const char *key, const json_t *value, int64_t lease,
             struct error *err)
{
    AUTO_JSON *txn = etcd_begin();

    etcd_if_revision(etcd, txn, key, 0);
    etcd_then_put(etcd, txn, key, value, lease);
    return etcd_commit(etcd, txn, err);
}

int etcd_delete(struct etcd *etcd, const char *key, struct error *err)
{
    AUTO_JSON *reply =
        ask(etcd, "kv/deleterange", json_pack("{s:o}", "key", wire_key(etcd, key)), err);

    return reply ? 0 : -1;
}

int64_t etcd_grant(struct etcd *etcd, int64_t ttl_ms, struct error *err)
{
    AUTO_JSON *reply =
        ask(etcd, "lease/grant", json_pack("{s:o}", "TTL", number((ttl_ms + 999) / 1000)), err);

    if (reply && number_of(reply, "ID") <= 0)
        return error_set(err, ERROR_UNAVAILABLE, "etcd granted no lease");
    return reply ? number_of(reply, "ID") : -1;
}

int etcd_revoke(struct etcd *etcd, int64_t lease, struct error *err)
{
    AUTO_JSON *reply = ask(etcd, "lease/revoke", json_pack("{s:o}", "ID", number(lease)), err);

    return reply ? 0 : -1;
}

int etcd_renew(struct etcd *etcd, int64_t lease, struct error *err)
{
    AUTO_JSON *reply = ask(etcd, "lease/keepalive", json_pack("{s:o}", "ID", number(lease)), err);

    return reply ? number_of(json_object_get(reply, "result"), "TTL") > 0 : -1;
}
