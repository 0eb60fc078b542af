#include "api/cluster/scheduling.h"

#include "api/cluster/lookup.h"
#include "api/cluster/relay.h"
#include "api/http/proxy.h"
#include "artifacts/library.h"
#include "base/text.h"
#include "cluster/membership.h"
#include "cluster/ownership.h"
#include "cluster/placement.h"
#include "cluster/records.h"
#include "sandbox/capacity.h"
#include "template/tags.h"

enum { MAX_TRIES = 4, AFFINITY_MS = 24 * 3600 * 1000 };

/* What came of offering a request to one node. */
enum { FAILED = -1, REFUSED, ANSWERED };

static const json_t *own_fields(const struct request *request)
{
    return json_object_get(request->json, "ramet");
}

static int offer_here(struct request *request, struct error *err)
{
    g_clear_pointer(&request->sandbox, sandbox_unref);
    if (request->route->handle(request, err) == 0)
        return ANSWERED;
    return err->kind == ERROR_LIMIT ? REFUSED : FAILED;
}

/* The last one's refusal is the answer. */
static int offer_to(struct request *request, const json_t *node, const GByteArray *body,
                    bool is_last, struct error *err)
{
    /* With a key, a node that does not answer may have done it before. */
    if (relay_begin(request, node, body, true, err) < 0)
        return request->proxy || request_header(request, "idempotency-key") ? FAILED : REFUSED;

    int status = proxy_await(request, err);
    if (status < 0)
        return FAILED;
    if (status == MHD_HTTP_TOO_MANY_REQUESTS && !is_last) {
        proxy_close(request);
        return REFUSED;
    }
    relay_reply(request);
    return ANSWERED;
}

/*
 * Some state is one node's alone: a build, or a create that a retry waits for. A key in etcd names
 * that node for a day. Returns the node that it names now: the one from before if that is still a
 * member and not `overruled`, or else `wanted`.
 */
static json_t *stick(struct cluster *cluster, const char *key, json_t *wanted,
                     const json_t *overruled, struct error *err)
{
    for (int try = 0; try < MAX_TRIES; try++) {
        AUTO_JSON *entry = etcd_get(cluster->etcd, key, err);
        const char *name = json_get_text(etcd_value(entry), "name");
        AUTO_JSON *node = name && g_strcmp0(name, json_get_text(overruled, "name")) != 0
                              ? membership_find(cluster, name, err)
                              : NULL;

        if (!entry || node || !wanted)
            return entry && !node ? json_null() : TAKE(node);
        if (name && g_strcmp0(name, json_get_text(overruled, "name")) != 0 &&
            err->kind != ERROR_NOT_FOUND)
            return NULL;

        AUTO_JSON *value = json_pack("{s:O}", "name", json_object_get(wanted, "name"));
        AUTO_JSON *txn = etcd_begin();
        int64_t lease = etcd_grant(cluster->etcd, AFFINITY_MS, err);
        etcd_if_revision(cluster->etcd, txn, key, json_get_int(entry, "revision"));
        etcd_then_put(cluster->etcd, txn, key, value, lease);

        int done = lease < 0 ? -1 : etcd_commit(cluster->etcd, txn, err);
        if (done != 0)
            return done < 0 ? NULL : json_incref(wanted);
    }
    error_set(err, ERROR_CONFLICT, "other nodes keep changing %s in etcd; try again", key);
    return NULL;
}

/* The handler reports a member that is malformed. */
static json_t *rank_for_create(struct request *request, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    const json_t *own = own_fields(request);
    const char *from = json_get_text(request->json, "templateID");
    const char *name = json_get_text(own, "name");
    const char *node = NULL;
    const struct spec_request spec = { .from = from ? from : DEFAULT_IMAGE,
                                       .vmm = json_get_text(own, "vmm"),
                                       .accel = json_get_text(own, "accel"),
                                       .boot_disk = json_get_flag(own, "boot_disk") };

    if (json_field_text(own, "node", &node, err) < 0 ||
        (name && !request_header(request, "idempotency-key") &&
         records_check_name(cluster, name, NULL, err) < 0))
        return NULL;

    AUTO_JSON *wish = placement_wish_new(cluster, &spec, err);
    json_object_set_new(wish, "node", json_text(node));
    return wish ? placement_rank(cluster, wish, err) : NULL;
}

int scheduling_create(struct request *request, const GByteArray *body, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    const char *given = request_header(request, "idempotency-key");
    g_autofree char *key =
        given ? g_strconcat("requests/", digest_of(given, strlen(given)).hex, NULL) : NULL;
    AUTO_JSON *nodes = relay_was_placed(request) ? json_array() : rank_for_create(request, err);
    size_t count = MIN(json_array_size(nodes), MAX_TRIES);
    AUTO_JSON *node = NULL;

    /* If no node suits, this one's own attempt says why. */
    int result = !nodes ? FAILED : count == 0 ? offer_here(request, err) : REFUSED;
    for (size_t i = 0; i < count && result == REFUSED; i++) {
        AUTO_JSON *refuser = node;
        json_t *next = json_array_get(nodes, i);

        node = key ? stick(cluster, key, next, refuser, err) : json_incref(next);
        if (!node)
            return -1;
        result = membership_is_self(cluster, node)
                     ? offer_here(request, err)
                     : offer_to(request, node, body, i + 1 == count, err);
    }
    return result == ANSWERED ? 0 : -1;
}

static bool fits_here(struct cluster *cluster, struct sandbox *sandbox, const char *wanted,
                      struct error *err)
{
    AUTO_JSON *entry = records_get(cluster, sandbox->id, err);
    AUTO_JSON *wish = lookup_wish(entry);
    AUTO_JSON *self = membership_describe(cluster);

    if (wanted)
        return strcmp(wanted, cluster->node) == 0;
    return placement_suits(self, wish) &&
           capacity_room(cluster->host, sandbox->spec.machine.memory_bytes, 0) > 0;
}

/* Lets go of a paused sandbox that is here, if it should be resumed elsewhere. */
static int release_misfit(struct request *request, const char *wanted, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox = sandbox_table_find(cluster->host->sandboxes, request->parameter, err);

    if (!sandbox || sandbox_state(sandbox) != SANDBOX_PAUSED || relay_was_placed(request) ||
        fits_here(cluster, sandbox, wanted, err))
        return 0;
    return ownership_release(cluster, sandbox, err);
}

/* After a refusal, the next node is to take it. */
static int resume_here(struct request *request, const GByteArray *body, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    struct error ignored;

    if (lookup_owner(request, request->parameter, body, err) < 0)
        return FAILED;
    if (request->proxy)
        return relay_finish(request, err) < 0 ? FAILED : ANSWERED;

    int result = offer_here(request, err);
    if (result == REFUSED && request->sandbox)
        ownership_release(cluster, request->sandbox, &ignored);
    return result;
}

static int resume_on_best(struct request *request, const json_t *entry, const char *wanted,
                          const GByteArray *body, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    AUTO_JSON *wish = lookup_wish(entry);

    if (json_is_false(json_object_get(request->json, "memory")))
        json_object_del(wish, "host_cpu");
    json_object_set_new(wish, "node", json_text(wanted));

    AUTO_JSON *nodes = placement_rank(cluster, wish, err);
    size_t count = MIN(json_array_size(nodes), MAX_TRIES);
    int result = nodes ? REFUSED : FAILED;
    if (nodes && count == 0)
        error_set(err, ERROR_LIMIT,
                  "sandbox %s stays paused: every node is drained, or lacks its VMM, accelerator "
                  "or CPU; see: ramet node ls",
                  json_get_text(records_row(entry), "id"));
    for (size_t i = 0; i < count && result == REFUSED; i++) {
        const json_t *node = json_array_get(nodes, i);

        result = membership_is_self(cluster, node)
                     ? resume_here(request, body, err)
                     : offer_to(request, node, body, i + 1 == count, err);
    }
    return result;
}

int scheduling_resume(struct request *request, const GByteArray *body, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    const char *wanted = NULL;
    AUTO_JSON *holder = NULL;

    if (json_field_text(own_fields(request), "node", &wanted, err) < 0 ||
        release_misfit(request, wanted, err) < 0)
        return -1;
    if (relay_was_placed(request))
        return resume_here(request, body, err) == ANSWERED ? 1 : -1;

    AUTO_JSON *entry = lookup_find(cluster, request->parameter, &holder, err);
    if (holder)
        return relay_begin(request, holder, body, false, err);
    if (records_is(entry, SANDBOX_PAUSED))
        return resume_on_best(request, entry, wanted, body, err) == ANSWERED ? 1 : -1;
    return entry ? lookup_owner(request, request->parameter, body, err) : -1;
}

int scheduling_build(struct request *request, const GByteArray *body, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    const char *name = json_get_text(request->json, "name");
    bool is_order = !request->parameter;

    name = is_order ? (name ? name : json_get_text(request->json, "alias")) : request->parameter;
    if (!name || relay_was_placed(request))
        return 0;

    g_autofree char *template = tags_template(name);
    g_autofree char *key = g_strconcat("builds/", digest_of(template, strlen(template)).hex, NULL);
    AUTO_JSON *before = stick(cluster, key, NULL, NULL, err);
    AUTO_JSON *node = json_incref(before);

    /* An order renews the day, and leaves a node that is drained. */
    if (before && is_order) {
        AUTO_JSON *wish = json_object();
        AUTO_JSON *nodes = placement_rank(cluster, wish, err);
        json_t *wanted = placement_suits(before, wish) ? before : json_array_get(nodes, 0);

        json_decref(node);
        node = nodes ? stick(cluster, key, wanted, before, err) : NULL;
    }
    if (!json_is_object(node) || membership_is_self(cluster, node))
        return node ? 0 : -1;
    return relay_begin(request, node, body, true, err);
}
