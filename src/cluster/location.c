#include "cluster/location.h"

#include "cluster/ownership.h"
#include "cluster/peer_conn.h"

enum { LOCATE_TRIES = 6 };

void location_clear(struct location *location)
{
    cluster_record_clear(&location->record);
}

static bool is_here(struct cluster *cluster, const char *reference)
{
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox = sandbox_table_find_exact(cluster->supervisor->sandboxes, reference);

    if (sandbox)
        ownership_recheck_lost(cluster, sandbox);
    return sandbox && !sandbox_is_removed(sandbox);
}

int location_find(struct cluster *cluster, const char *reference, struct location *out,
                  struct error *err)
{
    struct cluster_record *record = &out->record;

    out->kind = LOCATION_HERE;
    for (int try = 0; try < LOCATE_TRIES; try++) {
        int found = is_here(cluster, reference) ? 0 : records_find(cluster, reference, record, err);

        if (found <= 0)
            return found;
        if (records_is_ours(cluster, record)) {
            if (is_here(cluster, record->sandbox.id))
                return 0;
            /* The record names this node, which does not have the sandbox. */
            if (ownership_reconcile_one(cluster, record->sandbox.id, err) < 0)
                return -1;
            continue;
        }

        enum owner owner = records_owner(cluster, record, &out->node, err);
        if (owner == OWNER_FAILED)
            return -1;
        if (owner != OWNER_OUTDATED) {
            out->kind = owner == OWNER_FOUND ? LOCATION_REMOTE : LOCATION_UNOWNED;
            return 0;
        }
    }
    return ownership_keeps_moving(reference, err);
}

static json_t *ask(struct cluster_session *session, const struct node *node, const char *path,
                   const json_t *body, int hangup_fd, struct error *err)
{
    AUTO(peer_conn_closep) struct peer_conn *peer = peer_conn_take(session, node, err);
    json_t *reply = peer ? peer_conn_call(peer, path, body, hangup_fd, err) : NULL;

    if (reply)
        peer_conn_put_back(session, TAKE(peer));
    return reply;
}

bool cluster_ask_owner(struct cluster_session *session, const char *reference, const char *path,
                       int hangup_fd, json_t **reply)
{
    AUTO(location_clear) struct location location = { 0 };
    struct error ignored;

    if (location_find(session->cluster, reference, &location, &ignored) < 0 ||
        location.kind != LOCATION_REMOTE)
        return false;
    *reply = ask(session, &location.node, path, NULL, hangup_fd, &ignored);
    return true;
}

int cluster_reach_owner(struct cluster_session *session, const char *reference, const char *path,
                        const json_t *body, int hangup_fd, json_t **reply, struct error *err)
{
    AUTO(location_clear) struct location location = { 0 };

    for (int try = 0; try < LOCATE_TRIES; try++) {
        if (location_find(session->cluster, reference, &location, err) < 0)
            return -1;
        if (location.kind == LOCATION_HERE)
            return 0;
        if (location.kind == LOCATION_REMOTE)
            return (*reply = ask(session, &location.node, path, body, hangup_fd, err)) ? 1 : -1;

        int taken = ownership_take(session->cluster, &location.record, err);
        if (taken != 0)
            return MIN(taken, 0);
    }
    return ownership_keeps_moving(reference, err);
}
