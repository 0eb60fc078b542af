#include "cluster/etcd.h"

#include "base/text.h"
#include "cluster/etcd_gateway.h"

enum { PAGE_ENTRIES = 200, MAX_TRIES = 4 };

struct etcd {
    struct etcd_gateway *gateway;
    struct keyring *keyring;
    char *prefix;
};

struct etcd *etcd_new(const struct config_cluster *config, struct keyring *keyring)
{
    struct etcd *etcd = g_new0(struct etcd, 1);

    etcd->gateway = etcd_gateway_new(config);
    etcd->keyring = keyring;
    etcd->prefix = g_strdup_printf("/ramet/%s/", config_cluster_name(config));
    return etcd;
}

void etcd_free(struct etcd *etcd)
{
    etcd_gateway_free(etcd->gateway);
    g_free(etcd->prefix);
    g_free(etcd);
}

static json_t *ask(struct etcd *etcd, const char *path, json_t *request, struct error *err)
{
    return etcd_gateway_ask(etcd->gateway, path, request, err);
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

static json_t *ask_for(struct etcd *etcd, const char *key, struct error *err)
{
    return ask(etcd, "kv/range", json_pack("{s:o}", "key", wire_key(etcd, key)), err);
}

static const json_t *first_pair(const json_t *range)
{
    return json_array_get(json_object_get(range, "kvs"), 0);
}

static int64_t revision_of(const json_t *reply)
{
    return number_of(json_object_get(reply, "header"), "revision");
}

static int adopt(struct etcd *etcd, const json_t *pair, struct error *err)
{
    g_autoptr(GBytes) sealed = bytes_of(pair, "value");

    return keyring_adopt(etcd->keyring, sealed, number_of(pair, "mod_revision"), err);
}

int etcd_read_identity(struct etcd *etcd, struct error *err)
{
    AUTO_JSON *reply = ask_for(etcd, CLUSTER_IDENTITY, err);

    if (!first_pair(reply))
        return reply ? 0 : -1;
    return adopt(etcd, first_pair(reply), err) < 0 ? -1 : 1;
}

/* Sets `*opener` to the key that it tried last. */
static json_t *unseal(const struct identity *identity, const char *key, GBytes *sealed,
                      const struct keys **opener, struct error *err)
{
    json_t *value = keys_unseal_json(*opener = identity->current, key, sealed, err);

    return value || !identity->previous
               ? value
               : keys_unseal_json(*opener = identity->previous, key, sealed, err);
}

/* `before` is the identity from before the request, since the key may have changed meanwhile. */
static json_t *read_entry(struct etcd *etcd, const struct identity *before, const json_t *pair,
                          bool lenient, struct error *err)
{
    g_autoptr(GBytes) name = bytes_of(pair, "key");
    g_autoptr(GBytes) sealed = bytes_of(pair, "value");
    g_autofree char *whole = name && g_bytes_get_size(name)
                                 ? g_strndup(g_bytes_get_data(name, NULL), g_bytes_get_size(name))
                                 : g_strdup("");
    g_autofree char *key = text_printable(whole + MIN(strlen(whole), strlen(etcd->prefix)), -1);
    const struct keys *opener = NULL;
    json_t *value = unseal(before, key, sealed, &opener, err);

    if (!value && etcd_read_identity(etcd, err) < 0)
        return NULL;
    if (!value && !(value = unseal(keyring_identity(etcd->keyring), key, sealed, &opener, err)) &&
        !(lenient && number_of(pair, "lease"))) {
        error_wrap(err, "in etcd, under %s", etcd->prefix);
        return NULL;
    }
    return json_pack("{s:s, s:o*, s:I, s:I, s:I, s:b}", "key", key, "value", value, "revision",
                     (json_int_t)number_of(pair, "mod_revision"), "created",
                     (json_int_t)number_of(pair, "create_revision"), "lease",
                     (json_int_t)number_of(pair, "lease"), "old_key",
                     value && opener != keyring_identity(etcd->keyring)->current);
}

char *etcd_local_address(struct etcd *etcd, struct error *err)
{
    AUTO_JSON *reply = ask_for(etcd, "", err);

    return g_strdup(json_get_text(reply, "local_address"));
}

static json_t *get(struct etcd *etcd, const char *key, bool lenient, struct error *err)
{
    const struct identity *before = keyring_identity(etcd->keyring);
    AUTO_JSON *reply = ask_for(etcd, key, err);

    if (!reply)
        return NULL;
    return first_pair(reply) ? read_entry(etcd, before, first_pair(reply), lenient, err)
                             : json_object();
}

json_t *etcd_get(struct etcd *etcd, const char *key, struct error *err)
{
    return get(etcd, key, false, err);
}

json_t *etcd_get_lenient(struct etcd *etcd, const char *key, struct error *err)
{
    return get(etcd, key, true, err);
}

static json_t *list_pages(struct etcd *etcd, struct etcd_range *range, struct error *err)
{
    const struct identity *before = keyring_identity(etcd->keyring);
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
            if (json_array_append_new(entries, read_entry(etcd, before, json_array_get(pairs, i),
                                                          range->lenient, err)) < 0)
                return NULL;
        if (!range->revision)
            range->revision = revision_of(reply);
        more = !range->most && json_get_flag(reply, "more") && json_array_size(pairs) > 0;
        g_free(from);
        from =
            g_strconcat(json_get_text(json_array_get(entries, json_array_size(entries) - 1), "key"),
                        "\x01", NULL);
    }
    return TAKE(entries);
}

json_t *etcd_list(struct etcd *etcd, struct etcd_range *range, struct error *err)
{
    json_t *entries = list_pages(etcd, range, err);

    /* A compaction may have come between two pages. */
    return entries || err->errnum != ESTALE ? entries : list_pages(etcd, range, err);
}

static const json_t *pair_of_event(const json_t *message, size_t index)
{
    return json_object_get(json_array_get(json_object_get(message, "events"), index), "kv");
}

static bool ends_history(const json_t *message, const void *last_revision)
{
    const json_t *pair =
        pair_of_event(message, json_array_size(json_object_get(message, "events")) - 1);

    return json_get_flag(message, "canceled") ||
           number_of(pair, "mod_revision") >= *(const int64_t *)last_revision;
}

/* A watch that starts in the past, and that is closed once it has brought the change at `last`. */
static json_t *replay(struct etcd *etcd, const char *key, int64_t *revision, int64_t last,
                      struct error *err)
{
    const struct identity *before = keyring_identity(etcd->keyring);
    json_t *request = json_pack("{s:{s:o, s:o}}", "create_request", "key", wire_key(etcd, key),
                                "start_revision", number(*revision + 1));
    AUTO_JSON *reply =
        etcd_gateway_stream(etcd->gateway, "watch", request, ends_history, &last, err);
    AUTO_JSON *values = json_array();
    const json_t *message;
    const json_t *pair;
    size_t i;

    json_array_foreach (json_object_get(reply, "messages"), i, message) {
        if (json_get_flag(message, "canceled")) {
            error_set(err, ERROR_NOT_FOUND, "etcd has forgotten the history of %s", key);
            return NULL;
        }
        for (size_t j = 0; (pair = pair_of_event(message, j)); j++) {
            AUTO_JSON *entry = read_entry(etcd, before, pair, false, err);

            if (!entry && err->kind == ERROR_DAMAGED) /* it is under a key that is retired now */
                error_as(err, ERROR_NOT_FOUND);
            if (!entry)
                return NULL;
            json_array_append(values, etcd_value(entry));
            last = MAX(last, json_get_int(entry, "revision"));
        }
    }
    if (reply)
        *revision = last;
    return reply ? TAKE(values) : NULL;
}

json_t *etcd_history(struct etcd *etcd, const char *key, int64_t *revision, struct error *err)
{
    AUTO_JSON *reply = ask_for(etcd, key, err);
    int64_t last = number_of(first_pair(reply), "mod_revision");

    if (!reply)
        return NULL;

    json_t *values = last > *revision ? replay(etcd, key, revision, last, err) : json_array();
    if (values)
        *revision = MAX(*revision, revision_of(reply));
    return values;
}

json_t *etcd_list_values(struct etcd *etcd, struct etcd_range *range, struct error *err)
{
    AUTO_JSON *entries = etcd_list(etcd, range, err);
    json_t *values = entries ? json_array() : NULL;

    for (size_t i = 0; i < json_array_size(entries); i++)
        if (etcd_value(json_array_get(entries, i)))
            json_array_append(values, etcd_value(json_array_get(entries, i)));
    return values;
}

json_t *etcd_values(struct etcd *etcd, const char *prefix, struct error *err)
{
    return etcd_list_values(etcd, &(struct etcd_range){ .prefix = prefix }, err);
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

/* The value is sealed at the commit, when it is known under which key. */
void etcd_then_put(const struct etcd *etcd, json_t *txn, const char *key, const json_t *value,
                   int64_t lease)
{
    json_array_append_new(json_object_get(txn, "success"),
                          json_pack("{s:{s:o, s:o}, s:s, s:O}", "request_put", "key",
                                    wire_key(etcd, key), "lease", number(lease), "name", key,
                                    "plain", value));
}

void etcd_then_delete(const struct etcd *etcd, json_t *txn, const char *key)
{
    json_array_append_new(
        json_object_get(txn, "success"),
        json_pack("{s:{s:o}}", "request_delete_range", "key", wire_key(etcd, key)));
}

static json_t *seal_step(const json_t *step, const struct keys *keys)
{
    json_t *put = json_copy(json_object_get(step, "request_put"));

    if (!put)
        return json_incref((json_t *)step);

    g_autoptr(GBytes) sealed =
        keys_seal_json(keys, json_get_text(step, "name"), json_object_get(step, "plain"));
    json_object_set_new(put, "value",
                        json_base64(g_bytes_get_data(sealed, NULL), g_bytes_get_size(sealed)));
    return json_pack("{s:o}", "request_put", put);
}

static const json_t *first_put(const json_t *steps)
{
    const json_t *step;
    size_t i;

    json_array_foreach (steps, i, step)
        if (json_object_get(step, "request_put"))
            return json_object_get(step, "request_put");
    return NULL;
}

static const json_t *pair_of_response(const json_t *reply, size_t index)
{
    const json_t *response = json_array_get(json_object_get(reply, "responses"), index);

    return first_pair(json_object_get(response, "response_range"));
}

/*
 * Commits under identity->current, if the identity's record is at identity->revision. If the record
 * has changed, the keyring adopts it.
 *
 * An etcd member may commit the transaction and then fail to answer, so that the retry at the next
 * member is refused. No two sealed values are alike, so finding our own value under the key tells
 * that case from a lost race.
 */
static int commit_under(struct etcd *etcd, const json_t *txn, const struct identity *identity,
                        struct error *err)
{
    AUTO_JSON *steps = json_array();
    json_t *reads =
        json_pack("[{s:{s:o}}]", "request_range", "key", wire_key(etcd, CLUSTER_IDENTITY));
    json_t *request =
        json_pack("{s:o, s:O, s:o}", "compare", json_copy(json_object_get(txn, "compare")),
                  "success", steps, "failure", reads);
    const json_t *step;
    size_t i;

    etcd_if_revision(etcd, request, CLUSTER_IDENTITY, identity->revision);
    json_array_foreach (json_object_get(txn, "success"), i, step)
        json_array_append_new(steps, seal_step(step, identity->current));

    const json_t *put = first_put(steps);
    if (put)
        json_array_append_new(
            reads, json_pack("{s:{s:O}}", "request_range", "key", json_object_get(put, "key")));

    AUTO_JSON *reply = ask(etcd, "kv/txn", request, err);
    if (!reply)
        return -1;
    if (json_get_flag(reply, "succeeded") ||
        (put && g_strcmp0(json_get_text(pair_of_response(reply, 1), "value"),
                          json_get_text(put, "value")) == 0))
        return 1;
    if (number_of(pair_of_response(reply, 0), "mod_revision") < identity->revision)
        return error_set(err, ERROR_UNAVAILABLE,
                         "etcd has lost data under %s; restore it, and restart every node",
                         etcd->prefix);
    return adopt(etcd, pair_of_response(reply, 0), err);
}

int etcd_commit(struct etcd *etcd, const json_t *txn, struct error *err)
{
    for (int try = 0; try < MAX_TRIES; try++) {
        const struct identity *identity = keyring_identity(etcd->keyring);
        int done = commit_under(etcd, txn, identity, err);

        if (done != 0 || keyring_identity(etcd->keyring) == identity)
            return done;
    }
    return error_set(err, ERROR_UNAVAILABLE, "the cluster key keeps changing; try again");
}

int etcd_write_identity(struct etcd *etcd, const struct identity *changed, struct error *err)
{
    AUTO_JSON *value = identity_to_json(changed);
    AUTO_JSON *txn = etcd_begin();

    etcd_then_put(etcd, txn, CLUSTER_IDENTITY, value, 0);

    int done = commit_under(etcd, txn, changed, err);
    return done > 0 && etcd_read_identity(etcd, err) < 0 ? -1 : done;
}

/* A value that changes meanwhile is under the current key already, so no write is repeated. */
int etcd_reseal(struct etcd *etcd, struct error *err)
{
    AUTO_JSON *entries =
        etcd_list(etcd, &(struct etcd_range){ .prefix = "", .lenient = true }, err);
    const json_t *entry;
    size_t i;

    json_array_foreach (entries, i, entry) {
        const char *key = json_get_text(entry, "key");

        if (!json_get_flag(entry, "old_key"))
            continue;

        AUTO_JSON *txn = etcd_begin();
        etcd_if_revision(etcd, txn, key, json_get_int(entry, "revision"));
        etcd_then_put(etcd, txn, key, etcd_value(entry), json_get_int(entry, "lease"));
        if (etcd_commit(etcd, txn, err) < 0)
            return -1;
    }
    return entries ? 0 : -1;
}

int etcd_compact(struct etcd *etcd, struct error *err)
{
    AUTO_JSON *now = ask_for(etcd, CLUSTER_IDENTITY, err);

    if (!now)
        return -1;

    AUTO_JSON *reply =
        ask(etcd, "kv/compaction", json_pack("{s:o}", "revision", number(revision_of(now))), err);
    if (reply || err->errnum == ESTALE)
        return 1;
    return err->errnum == EACCES ? 0 : -1;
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
