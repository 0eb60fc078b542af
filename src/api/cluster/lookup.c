#include "api/cluster/lookup.h"

#include "api/cluster/relay.h"
#include "cluster/membership.h"
#include "cluster/ownership.h"
#include "cluster/placement.h"
#include "cluster/records.h"

enum { MAX_LOOKS = 6 };

static int too_restless(const char *reference, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "sandbox '%.100s' is moving between nodes; try again",
                     reference);
}

static bool is_here(struct cluster *cluster, const char *reference)
{
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox = sandbox_table_find_exact(cluster->host->sandboxes, reference);

    return sandbox;
}

json_t *lookup_find(struct cluster *cluster, const char *reference, json_t **holder,
                    struct error *err)
{
    for (int look = 0; look < MAX_LOOKS; look++) {
        AUTO_JSON *entry =
            is_here(cluster, reference) ? json_object() : records_find(cluster, reference, err);
        const char *id = json_get_text(records_row(entry), "id");

        if (!id)
            return entry ? json_null() : NULL;
        if (records_is_ours(cluster, entry)) {
            if (is_here(cluster, id))
                return json_null();
            if (ownership_settle(cluster, id, err) < 0)
                return NULL;
            continue;
        }

        AUTO_JSON *node = records_owner(cluster, entry, err);
        if (json_is_false(node))
            continue;
        if (json_is_null(node))
            return TAKE(entry);
        *holder = TAKE(node);
        return *holder ? json_null() : NULL;
    }
    too_restless(reference, err);
    return NULL;
}

json_t *lookup_wish(const json_t *entry)
{
    const json_t *row = records_row(entry);
    bool with_memory = !json_get_int(row, "paused_disk_only");

    return placement_wish_saved(json_object_get(row, "profile"),
                                with_memory ? json_get_text(etcd_value(entry), "host_cpu") : NULL,
                                json_get_text(row, "manifest"));
}

/* A request may wake it, so that matters even if this one will not. */
static json_t *better_keeper(struct request *request, const json_t *entry)
{
    struct cluster *cluster = request->service->cluster;
    AUTO_JSON *wish = lookup_wish(entry);
    AUTO_JSON *self = membership_describe(cluster);
    struct error ignored;

    if (relay_was_placed(request) || placement_suits(self, wish))
        return NULL;

    AUTO_JSON *nodes = placement_rank(cluster, wish, &ignored);
    json_t *best = json_array_get(nodes, 0);
    return membership_is_self(cluster, best) ? NULL : json_incref(best);
}

int lookup_owner(struct request *request, const char *reference, const GByteArray *body,
                 struct error *err)
{
    struct cluster *cluster = request->service->cluster;

    for (int look = 0; look < MAX_LOOKS; look++) {
        AUTO_JSON *holder = NULL;
        AUTO_JSON *entry = lookup_find(cluster, reference, &holder, err);

        if (holder)
            return relay_begin(request, holder, body, false, err);
        if (!json_is_object(entry))
            return entry ? 0 : -1;

        AUTO_JSON *reaper = better_keeper(request, entry);
        if (reaper && relay_begin(request, reaper, body, true, err) == 0)
            return 0;

        int taken = request->proxy ? -1 : ownership_take(cluster, entry, err);
        if (taken != 0)
            return MIN(taken, 0);
    }
    return too_restless(reference, err);
}
