#include "api/locating.h"

#include "api/relay.h"
#include "cluster/custody.h"
#include "cluster/membership.h"
#include "cluster/placement.h"
#include "cluster/roster.h"

enum { MAX_LOOKS = 6 };

static int too_restless(const char *reference, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "sandbox '%.100s' is moving between nodes; try again",
                     reference);
}

static bool is_here(struct cluster *cluster, const char *reference)
{
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox = registry_find_exact(cluster->host->registry, reference);

    return sandbox;
}

json_t *locating_find(struct cluster *cluster, const char *reference, json_t **holder,
                      struct error *err)
{
    for (int look = 0; look < MAX_LOOKS; look++) {
        AUTO_JSON *entry =
            is_here(cluster, reference) ? json_object() : roster_find(cluster, reference, err);
        const char *id = json_get_text(roster_row(entry), "id");

        if (!id)
            return entry ? json_null() : NULL;
        if (roster_is_ours(cluster, entry)) {
            if (is_here(cluster, id))
                return json_null();
            if (custody_settle(cluster, id, err) < 0)
                return NULL;
            continue;
        }

        AUTO_JSON *node = roster_holder(cluster, entry, err);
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

json_t *locating_wish(const json_t *entry)
{
    const json_t *row = roster_row(entry);
    bool with_memory = !json_get_int(row, "paused_disk_only");

    return placement_wish_saved(json_object_get(row, "profile"),
                                with_memory ? json_get_text(etcd_value(entry), "host_cpu") : NULL,
                                json_get_text(row, "manifest"));
}

/* A request may wake it, so that matters even if this one will not. */
static json_t *better_keeper(struct request *request, const json_t *entry)
{
    struct cluster *cluster = request->service->cluster;
    AUTO_JSON *wish = locating_wish(entry);
    AUTO_JSON *self = membership_describe(cluster);
    struct error ignored;

    if (relay_was_placed(request) || placement_suits(self, wish))
        return NULL;

    AUTO_JSON *nodes = placement_rank(cluster, wish, &ignored);
    json_t *best = json_array_get(nodes, 0);
    return membership_is_self(cluster, best) ? NULL : json_incref(best);
}

int locating_holder(struct request *request, const char *reference, const GByteArray *body,
                    struct error *err)
{
    struct cluster *cluster = request->service->cluster;

    for (int look = 0; look < MAX_LOOKS; look++) {
        AUTO_JSON *holder = NULL;
        AUTO_JSON *entry = locating_find(cluster, reference, &holder, err);

        if (holder)
            return relay_begin(request, holder, body, false, err);
        if (!json_is_object(entry))
            return entry ? 0 : -1;

        AUTO_JSON *keeper = better_keeper(request, entry);
        if (keeper && relay_begin(request, keeper, body, true, err) == 0)
            return 0;

        int taken = request->passage ? -1 : custody_take(cluster, entry, err);
        if (taken != 0)
            return MIN(taken, 0);
    }
    return too_restless(reference, err);
}
