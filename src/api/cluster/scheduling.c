#include "api/cluster/scheduling.h"

#include "api/cluster/relay.h"
#include "api/handlers/idempotency.h"
#include "api/http/proxy.h"
#include "cluster/location.h"
#include "cluster/membership.h"
#include "cluster/ownership.h"
#include "cluster/placement.h"
#include "cluster/records.h"
#include "sandbox/capacity.h"
#include "template/tags.h"

enum { MAX_TRIES = 4, MAX_LOOKUPS = 6, AFFINITY_MS = 24 * 3600 * 1000 };

/* What came of offering a request to one node. */
enum { FAILED = -1, REFUSED, ANSWERED };

static const json_t *own_fields(const struct request *request)
{
    return json_object_get(request->json, "ramet");
}

/*
 * Returns whether a sandbox without an owner should go to another node, which is then in `out`. Any
 * later request may wake the sandbox, so its owner must be able to resume it.
 */
static bool find_better_owner(struct request *request, const struct cluster_record *record,
                              struct node *out)
{
    struct cluster *cluster = request->service->cluster;
    const struct placement_request placement = records_placement(record);
    struct error ignored;
    struct node self;

    membership_describe(cluster, &self);
    if (relay_was_placed(request) || placement_suits(&self, &placement))
        return false;

    g_autoptr(GArray) nodes = placement_rank(cluster, &placement, &ignored);
    if (!nodes || nodes->len == 0)
        return false;
    *out = *node_at(nodes, 0);
    return !membership_is_self(cluster, out);
}

int scheduling_owner(struct request *request, const char *reference, const GByteArray *body,
                     struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    AUTO(location_clear) struct location location = { 0 };
    struct node better;

    for (int try = 0; try < MAX_LOOKUPS; try++) {
        if (location_find(cluster, reference, &location, err) < 0)
            return -1;
        if (location.kind == LOCATION_HERE)
            return 0;
        if (location.kind == LOCATION_REMOTE)
            return relay_begin(request, &location.node, body, false, err);
        if (find_better_owner(request, &location.record, &better) &&
            relay_begin(request, &better, body, true, err) == 0)
            return 0;

        int taken = request->proxy ? -1 : ownership_take(cluster, &location.record, err);
        if (taken != 0)
            return MIN(taken, 0);
    }
    return ownership_keeps_moving(reference, err);
}

static int offer_here(struct request *request, struct error *err)
{
    g_clear_pointer(&request->sandbox, sandbox_unref);
    if (request->route->handle(request, err) == 0)
        return ANSWERED;
    return err->kind == ERROR_LIMIT ? REFUSED : FAILED;
}

/* Offers the request to another node. If `is_last`, even a refusal goes to the client. */
static int offer_to(struct request *request, const struct node *node, const GByteArray *body,
                    bool is_last, struct error *err)
{
    /* With an idempotency key, a node that does not answer may have served an earlier try. */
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
 * Some state exists on one node only: a build, or a create that a retry waits for. An affinity key
 * in etcd names that node for a day. The named node is kept if it is still a member and is not
 * `overruled`. Otherwise the key is set to `wanted`. `wanted` and `overruled` may be NULL. Returns
 * 1 with the node in `out`, or 0 if there is no node.
 */
static int choose_by_affinity(struct cluster *cluster, const char *key, const struct node *wanted,
                              const char *overruled, struct node *out, struct error *err)
{
    for (int try = 0; try < MAX_TRIES; try++) {
        AUTO_JSON *entry = etcd_get(cluster->etcd, key, err);
        const char *name = json_get_text(etcd_value(entry), "name");

        if (!entry)
            return -1;
        if (name && g_strcmp0(name, overruled) != 0) {
            if (membership_find(cluster, name, out, err) == 0)
                return 1;
            if (err->kind != ERROR_NOT_FOUND)
                return -1;
        }
        if (!wanted)
            return 0;

        AUTO_JSON *value = json_pack("{s:s}", "name", wanted->name);
        AUTO_JSON *txn = etcd_begin();
        int64_t lease = etcd_grant(cluster->etcd, AFFINITY_MS, err);
        etcd_if_revision(cluster->etcd, txn, key, json_get_int(entry, "revision"));
        etcd_then_put(cluster->etcd, txn, key, value, lease);

        int done = lease < 0 ? -1 : etcd_commit(cluster->etcd, txn, err);
        if (done > 0)
            *out = *wanted;
        if (done != 0)
            return done;
    }
    return error_set(err, ERROR_CONFLICT, "other nodes keep changing %s in etcd; try again", key);
}

/* Ranks the nodes for a create. The handler reports malformed members of the body. */
static GArray *rank_for_create(struct request *request, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    const json_t *own = own_fields(request);
    const char *from = json_get_text(request->json, "templateID");
    const char *name = request_own_name(request, json_get_text(own, "name"));
    const char *node = NULL;
    struct spec_request spec = { .from = from ? from : DEFAULT_IMAGE,
                                 .vmm = json_get_text(own, "vmm"),
                                 .accel = json_get_text(own, "accel"),
                                 .boot_disk = json_get_flag(own, "boot_disk") };

    if (json_field_text(own, "node", &node, err) < 0 ||
        request_source_name(request, &spec.from, err) < 0 ||
        (name && !request_header(request, "idempotency-key") &&
         records_check_name(cluster, name, NULL, err) < 0))
        return NULL;

    struct placement_request placement;
    if (placement_for_new(cluster, &spec, &placement, err) < 0)
        return NULL;
    placement.node = node;
    return placement_rank(cluster, &placement, err);
}

int scheduling_create(struct request *request, const GByteArray *body, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    const char *given = request_header(request, "idempotency-key");
    g_autofree char *key =
        given ? g_strconcat("requests/", idempotency_key(request).hex, NULL) : NULL;
    g_autoptr(GArray) nodes =
        relay_was_placed(request) ? node_array_new() : rank_for_create(request, err);
    g_autofree char *refuser = NULL;

    if (!nodes)
        return -1;

    /* If no node suits, this node's own attempt says why. */
    guint count = MIN(nodes->len, MAX_TRIES);
    int result = count == 0 ? offer_here(request, err) : REFUSED;
    for (guint i = 0; i < count && result == REFUSED; i++) {
        struct node node = *node_at(nodes, i);

        if (key && choose_by_affinity(cluster, key, node_at(nodes, i), refuser, &node, err) < 0)
            return -1;
        result = membership_is_self(cluster, &node)
                     ? offer_here(request, err)
                     : offer_to(request, &node, body, i + 1 == count, err);
        g_free(refuser);
        refuser = g_strdup(node.name);
    }
    return result == ANSWERED ? 0 : -1;
}

static bool fits_here(struct cluster *cluster, struct sandbox *sandbox, const char *wanted,
                      struct error *err)
{
    AUTO(cluster_record_clear) struct cluster_record record = { 0 };
    struct placement_request placement = { 0 };
    struct node self;

    if (wanted)
        return strcmp(wanted, cluster->node) == 0;
    if (records_get(cluster, sandbox->record.id, &record, err) > 0)
        placement = records_placement(&record);
    membership_describe(cluster, &self);
    return placement_suits(&self, &placement) &&
           capacity_room(cluster->supervisor, sandbox->record.spec.machine.memory_bytes, 0) > 0;
}

/* Gives up a paused sandbox of this node's if the sandbox should be resumed elsewhere. */
static int release_if_unsuitable(struct request *request, const char *wanted, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox =
        sandbox_table_find(cluster->supervisor->sandboxes, request->parameter, err);

    if (!sandbox || !sandbox_state_is_paused(sandbox_state(sandbox)) || relay_was_placed(request) ||
        fits_here(cluster, sandbox, wanted, err))
        return 0;
    return ownership_release(cluster, sandbox, err);
}

/* Resumes the sandbox here. After a refusal, gives the sandbox up for the next node to take. */
static int resume_here(struct request *request, const GByteArray *body, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    struct error ignored;

    if (scheduling_owner(request, request->parameter, body, err) < 0)
        return FAILED;
    if (request->proxy)
        return relay_finish(request, err) < 0 ? FAILED : ANSWERED;

    int result = offer_here(request, err);
    if (result == REFUSED && request->sandbox)
        ownership_release(cluster, request->sandbox, &ignored);
    return result;
}

static int resume_on_best(struct request *request, const struct cluster_record *record,
                          const char *wanted, const GByteArray *body, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    struct placement_request placement = records_placement(record);

    if (json_is_false(json_object_get(request->json, "memory")))
        placement.memory = (struct requirements){ 0 };
    placement.node = wanted;

    g_autoptr(GArray) nodes = placement_rank(cluster, &placement, err);
    if (!nodes)
        return FAILED;

    guint count = MIN(nodes->len, MAX_TRIES);
    int result = REFUSED;
    if (count == 0 && placement_explain(cluster, &placement, err) < 0)
        error_set(err, err->kind,
                  "sandbox %s stays paused: %s; see: ramet node ls. With --boot-disk it needs "
                  "no particular CPU or snapshot version",
                  record->sandbox.id, err->message);
    for (guint i = 0; i < count && result == REFUSED; i++) {
        const struct node *node = node_at(nodes, i);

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
    AUTO(location_clear) struct location location = { 0 };

    if (json_field_text(own_fields(request), "node", &wanted, err) < 0 ||
        release_if_unsuitable(request, wanted, err) < 0)
        return -1;
    if (relay_was_placed(request))
        return resume_here(request, body, err) == ANSWERED ? 1 : -1;

    if (location_find(cluster, request->parameter, &location, err) < 0)
        return -1;
    if (location.kind == LOCATION_REMOTE)
        return relay_begin(request, &location.node, body, false, err);
    if (location.kind == LOCATION_UNOWNED && location.record.sandbox.state == SANDBOX_PAUSED)
        return resume_on_best(request, &location.record, wanted, body, err) == ANSWERED ? 1 : -1;
    return scheduling_owner(request, request->parameter, body, err);
}

/*
 * A request for a new build renews the affinity key for a day. If `found`, `node` is the template's
 * present node, and the template stays there unless that node is drained.
 */
static int place_new_build(struct cluster *cluster, const char *key, bool found, struct node *node,
                           struct error *err)
{
    const struct placement_request anywhere = { 0 };
    const struct node before = *node;
    g_autoptr(GArray) nodes = placement_rank(cluster, &anywhere, err);

    if (!nodes)
        return -1;

    const struct node *best = nodes->len > 0 ? node_at(nodes, 0) : NULL;
    return choose_by_affinity(cluster, key,
                              found && placement_suits(&before, &anywhere) ? &before : best,
                              found ? before.name : NULL, node, err);
}

int scheduling_build(struct request *request, const GByteArray *body, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    const char *name = json_get_text(request->json, "name");
    struct node node = { 0 };

    name = request->parameter
               ? request->parameter
               : request_own_name(request, name ? name : json_get_text(request->json, "alias"));
    if (!name || relay_was_placed(request))
        return 0;

    g_autofree char *template = tags_template(name);
    g_autofree char *key = g_strconcat("builds/", digest_of(template, strlen(template)).hex, NULL);
    int found = choose_by_affinity(cluster, key, NULL, NULL, &node, err);
    if (found >= 0 && !request->parameter)
        found = place_new_build(cluster, key, found, &node, err);
    if (found <= 0 || membership_is_self(cluster, &node))
        return MIN(found, 0);
    return relay_begin(request, &node, body, true, err);
}
