#include "api/handlers/idempotency.h"

#include "api/handlers/listing.h"
#include "base/lock.h"
#include "base/tenant.h"
#include "base/text.h"
#include "sandbox/lifecycle.h"

enum { SERIES_DIGITS = 32, KEEP_MS = 24 * 3600 * 1000, KEY_MAX_BYTES = 255 };

/*
 * Returns the attempt after `earlier`, or the first of a new series if `earlier` is NULL. The
 * numbers have a fixed width, so that a series sorts as text.
 */
static char *next_attempt(const char *earlier)
{
    g_autofree char *series =
        earlier ? g_strndup(earlier, SERIES_DIGITS) : text_random_hex(SERIES_DIGITS / 2);
    guint64 number = earlier ? g_ascii_strtoull(earlier + strlen(series), NULL, 10) : 0;

    return g_strdup_printf("%s%020lu", series, number + 1);
}

static bool was_made_by(const struct sandbox_record *record, const char *last)
{
    return record->attempt && strncmp(record->attempt, last, SERIES_DIGITS) == 0 &&
           strcmp(record->attempt, last) <= 0;
}

void idempotency_undo_here(struct supervisor *supervisor, const char *last)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);

    for (guint i = 0; i < sandboxes->len; i++)
        if (was_made_by(&((struct sandbox *)sandboxes->pdata[i])->record, last))
            lifecycle_remove(supervisor, sandboxes->pdata[i],
                             "the request that made it did not finish");
}

/* Removes, on all nodes, what `last` and the attempts before it in its series have made. */
static int undo_everywhere(struct request *request, const char *last, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    g_autoptr(GPtrArray) infos = cluster ? listing_all(request, err) : NULL;

    if (cluster && !infos)
        return -1;
    for (guint i = 0; infos && i < infos->len; i++) {
        const struct sandbox_record *record = &((struct sandbox_info *)infos->pdata[i])->record;

        if (was_made_by(record, last) && cluster_undo_attempts(cluster, record->id, last, err) < 0)
            return error_wrap(err, "remove sandbox %s, which an earlier try has left", record->id);
    }
    idempotency_undo_here(request->supervisor, last);
    return 0;
}

struct idempotency {
    GMutex lock;
    GCond changed;
    GHashTable *under_way; /* borrowed keys */
};

struct idempotency *idempotency_new(void)
{
    struct idempotency *idempotency = g_new0(struct idempotency, 1);

    idempotency->under_way = g_hash_table_new(g_str_hash, g_str_equal);
    return idempotency;
}

void idempotency_free(struct idempotency *idempotency)
{
    g_hash_table_unref(idempotency->under_way);
    g_free(idempotency);
}

static void take_turn(struct idempotency *idempotency, char *key)
{
    LOCKED(&idempotency->lock);
    while (g_hash_table_contains(idempotency->under_way, key))
        g_cond_wait(&idempotency->changed, &idempotency->lock);
    g_hash_table_add(idempotency->under_way, key);
}

static void end_turn(struct idempotency *idempotency, const char *key)
{
    LOCKED(&idempotency->lock);
    g_hash_table_remove(idempotency->under_way, key);
    g_cond_broadcast(&idempotency->changed);
}

/* A digest of the request's body and, for a fork, of the parent that its path names. */
static struct digest request_digest(const struct request *request)
{
    AUTO_JSON *asked = json_pack("[o, O]", json_text(request->parameter), request->json);
    g_autofree char *text = json_encode(asked, JSON_COMPACT | JSON_SORT_KEYS);

    return digest_of(text, strlen(text));
}

static json_t *load_row(const struct service *service, const char *key, struct error *err)
{
    struct catalog *catalog = service->supervisor->artifacts->catalog;

    if (service->cluster)
        return cluster_get_reply(service->cluster, key, err);
    return catalog_expire(catalog, CATALOG_REPLIES, clock_wall_ms(), err) < 0
               ? NULL
               : catalog_get(catalog, CATALOG_REPLIES, key, err);
}

static int store_row(const struct service *service, const char *earlier, const json_t *row,
                     struct error *err)
{
    return service->cluster ? cluster_replace_reply(service->cluster, earlier, row, err)
                            : catalog_put(service->supervisor->artifacts->catalog, CATALOG_REPLIES,
                                          row, false, err);
}

/* The row comes first and names the attempt, so a retry can clear up after a daemon that died. */
static json_t *make_and_store(struct request *request, const char *key, const char *earlier,
                              reply_maker *make, struct error *err)
{
    g_autofree char *attempt = next_attempt(earlier);
    struct digest asked = request_digest(request);
    AUTO_JSON *row =
        json_pack("{s:s, s:s, s:{s:s}, s:I}", "request", key, "asked", asked.hex, "body", "attempt",
                  attempt, "expires_ms", (json_int_t)clock_wall_ms() + KEEP_MS);
    struct error ignored;

    if (store_row(request->service, earlier, row, err) < 0 ||
        (earlier && undo_everywhere(request, earlier, err) < 0))
        return NULL;

    AUTO_JSON *reply = make(request, attempt, err);
    if (!reply)
        return NULL;
    json_object_set(json_object_get(row, "body"), "reply", reply);
    if (store_row(request->service, attempt, row, err) == 0)
        return TAKE(reply);

    /* A write to etcd that seems to fail may have come through. */
    AUTO_JSON *now = request->service->cluster ? load_row(request->service, key, &ignored) : NULL;
    const char *latest = json_get_text(json_object_get(now, "body"), "attempt");
    if (!request->service->cluster || (latest && strcmp(latest, attempt) != 0))
        undo_everywhere(request, attempt, &ignored);
    return NULL;
}

static int answer(struct request *request, const char *key, reply_maker *make, struct error *err)
{
    AUTO_JSON *row = load_row(request->service, key, err);
    const json_t *earlier = json_object_get(row, "body");
    json_t *reply = json_object_get(earlier, "reply");

    if (!row && err->kind != ERROR_NOT_FOUND)
        return -1;
    if (!reply) {
        reply = make_and_store(request, key, json_get_text(earlier, "attempt"), make, err);
        return reply ? reply_json(request, MHD_HTTP_CREATED, reply) : -1;
    }
    if (g_strcmp0(json_get_text(row, "asked"), request_digest(request).hex) != 0)
        return error_set(err, ERROR_CONFLICT,
                         "this idempotency key was used for a different request");
    reply_json(request, MHD_HTTP_CREATED, json_incref(reply));
    reply_header(request, "Idempotent-Replayed", "true");
    return 0;
}

struct digest idempotency_key(const struct request *request)
{
    const char *given = request_header(request, "idempotency-key");

    /* By the key's id, since a reply has tokens that end with the key. */
    return tenant_digest(request->key ? request->key->id : NULL,
                         digest_of(given, strlen(given)).hex);
}

int idempotency_reply(struct request *request, reply_maker *make, struct error *err)
{
    const char *given = request_header(request, "idempotency-key");

    if (!given) {
        json_t *reply = make(request, NULL, err);
        return reply ? reply_json(request, MHD_HTTP_CREATED, reply) : -1;
    }
    if (!*given || strlen(given) > KEY_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "idempotency-key must be 1 to %d bytes",
                         KEY_MAX_BYTES);
    if (json_get_flag(json_object_get(request->json, "ramet"), "bound"))
        return error_set(err, ERROR_INVALID,
                         "a sandbox that is bound to one connection cannot be "
                         "asked for with an idempotency key");

    struct digest key = idempotency_key(request);
    take_turn(request->service->idempotency, key.hex);
    int result = answer(request, key.hex, make, err);
    end_turn(request->service->idempotency, key.hex);
    return result;
}
