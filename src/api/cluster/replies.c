#include "api/cluster/replies.h"

#include "api/cluster/attempts.h"
#include "base/lock.h"
#include "base/text.h"
#include "cluster/receipts.h"

enum { KEEP_MS = 24 * 3600 * 1000, KEY_MAX_BYTES = 255 };

struct replies {
    GMutex lock;
    GCond changed;
    GHashTable *under_way; /* borrowed keys */
};

struct replies *replies_new(void)
{
    struct replies *replies = g_new0(struct replies, 1);

    replies->under_way = g_hash_table_new(g_str_hash, g_str_equal);
    return replies;
}

void replies_free(struct replies *replies)
{
    g_hash_table_unref(replies->under_way);
    g_free(replies);
}

static void take_turn(struct replies *replies, char *key)
{
    LOCKED(&replies->lock);
    while (g_hash_table_contains(replies->under_way, key))
        g_cond_wait(&replies->changed, &replies->lock);
    g_hash_table_add(replies->under_way, key);
}

static void end_turn(struct replies *replies, const char *key)
{
    LOCKED(&replies->lock);
    g_hash_table_remove(replies->under_way, key);
    g_cond_broadcast(&replies->changed);
}

/* Only a fork has a parameter. */
static struct digest what_is_asked(const struct request *request)
{
    AUTO_JSON *asked = json_pack("[o, O]", json_text(request->parameter), request->json);
    g_autofree char *text = json_encode(asked, JSON_COMPACT | JSON_SORT_KEYS);

    return digest_of(text, strlen(text));
}

static json_t *recall(const struct service *service, const char *key, struct error *err)
{
    struct catalog *catalog = service->host->catalog;

    if (service->cluster)
        return receipts_get(service->cluster, key, err);
    return catalog_expire(catalog, CATALOG_REPLIES, clock_wall_ms(), err) < 0
               ? NULL
               : catalog_get(catalog, CATALOG_REPLIES, key, err);
}

static int keep(const struct service *service, const char *earlier, const json_t *row,
                struct error *err)
{
    return service->cluster ? receipts_replace(service->cluster, earlier, row, err)
                            : catalog_put(service->host->catalog, CATALOG_REPLIES, row, false, err);
}

/* The row comes first and names the attempt, so a retry can clear up after a daemon that died. */
static json_t *make_and_keep(struct request *request, const char *key, const char *earlier,
                             replies_maker *make, struct error *err)
{
    g_autofree char *attempt = attempts_next(earlier);
    struct digest asked = what_is_asked(request);
    AUTO_JSON *row =
        json_pack("{s:s, s:s, s:{s:s}, s:I}", "request", key, "asked", asked.hex, "body", "attempt",
                  attempt, "expires_ms", (json_int_t)clock_wall_ms() + KEEP_MS);
    struct error ignored;

    if (keep(request->service, earlier, row, err) < 0 ||
        (earlier && attempts_undo(request, earlier, err) < 0))
        return NULL;

    AUTO_JSON *reply = make(request, attempt, err);
    if (!reply)
        return NULL;
    json_object_set(json_object_get(row, "body"), "reply", reply);
    if (keep(request->service, attempt, row, err) == 0)
        return TAKE(reply);

    /* A write to etcd that seems to fail may have come through. */
    AUTO_JSON *now = request->service->cluster ? recall(request->service, key, &ignored) : NULL;
    const char *latest = json_get_text(json_object_get(now, "body"), "attempt");
    if (!request->service->cluster || (latest && strcmp(latest, attempt) != 0))
        attempts_undo(request, attempt, &ignored);
    return NULL;
}

static int answer(struct request *request, const char *key, replies_maker *make, struct error *err)
{
    AUTO_JSON *row = recall(request->service, key, err);
    const json_t *earlier = json_object_get(row, "body");
    json_t *reply = json_object_get(earlier, "reply");

    if (!row && err->kind != ERROR_NOT_FOUND)
        return -1;
    if (!reply) {
        reply = make_and_keep(request, key, json_get_text(earlier, "attempt"), make, err);
        return reply ? reply_json(request, MHD_HTTP_CREATED, reply) : -1;
    }
    if (g_strcmp0(json_get_text(row, "asked"), what_is_asked(request).hex) != 0)
        return error_set(err, ERROR_CONFLICT,
                         "this idempotency key was used for a different request");
    reply_json(request, MHD_HTTP_CREATED, json_incref(reply));
    reply_header(request, "Idempotent-Replayed", "true");
    return 0;
}

int replies_once(struct request *request, replies_maker *make, struct error *err)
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

    struct digest key = digest_of(given, strlen(given));
    take_turn(request->service->replies, key.hex);
    int result = answer(request, key.hex, make, err);
    end_turn(request->service->replies, key.hex);
    return result;
}
