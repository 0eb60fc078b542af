#include "cluster/drain.h"

#include "base/lock.h"
#include "base/parallel.h"
#include "cluster/membership.h"
#include "cluster/ownership.h"
#include "cluster/peer_conn.h"
#include "cluster/placement.h"
#include "cluster/records.h"
#include "cluster/shared_history.h"
#include "sandbox/pause.h"
#include "sandbox/suspend.h"

enum { MAX_TRIES = 4, MAX_PASSES = 3, START_WAIT_MS = 100 };

struct drain {
    struct cluster *cluster;
    const struct progress *progress;
    GPtrArray *sandboxes;
    GMutex lock;
    json_t *report;
};

static void note(struct drain *drain, const char *list, const struct sandbox *sandbox,
                 const char *key, const char *text)
{
    LOCKED(&drain->lock);
    json_array_append_new(json_object_get(drain->report, list),
                          json_pack("{s:s, s:o}", "id", sandbox->record.id, key, json_text(text)));
}

/* Returns the name of the node that runs the sandbox now. */
static char *resume_elsewhere(struct cluster *cluster, struct sandbox *sandbox, int64_t end_ms,
                              struct error *err)
{
    AUTO(cluster_record_clear) struct cluster_record record = { 0 };

    if (records_get(cluster, sandbox->record.id, &record, err) < 0)
        return NULL;

    struct placement_request request = records_placement(&record);
    request.data = digest_from_text(sandbox->record.spec.image_digest);
    g_autoptr(GArray) nodes = placement_rank(cluster, &request, err);
    g_autofree char *path =
        g_strconcat(PEER_ROUTES "sandboxes/", sandbox->record.id, "/resume", NULL);
    AUTO_JSON *body = json_pack("{s:I}", "end_ms", (json_int_t)end_ms);

    if (!nodes)
        return NULL;
    error_set(err, ERROR_LIMIT, "no other node can run it");
    for (guint i = 0; i < MIN(nodes->len, MAX_TRIES); i++) {
        const struct node *node = node_at(nodes, i);
        AUTO(peer_conn_closep)
        struct peer_conn *peer =
            membership_is_self(cluster, node) ? NULL : peer_conn_open(cluster, node, err);
        AUTO_JSON *reply = peer ? peer_conn_call(peer, path, body, -1, err) : NULL;

        if (reply)
            return g_strdup(json_get_text(reply, "node"));
    }
    return NULL;
}

/* Moves one sandbox. Once the sandbox is paused, the move goes on even if the client leaves. */
static void move_one(int index, void *data)
{
    struct drain *drain = data;
    struct cluster *cluster = drain->cluster;
    struct sandbox *sandbox = drain->sandboxes->pdata[index];
    struct error err;

    while (sandbox_is_live(sandbox) && sandbox_state(sandbox) != SANDBOX_RUNNING)
        g_usleep(START_WAIT_MS * G_TIME_SPAN_MILLISECOND);

    bool running = sandbox_state(sandbox) == SANDBOX_RUNNING || suspend_activity(sandbox).evicted;
    int64_t end_ms = sandbox_end_ms(sandbox);
    if (wait_hung_up(drain->progress->hangup_fd) || !cluster->draining) {
        note(drain, "stayed", sandbox, "reason", "the drain was called off");
    } else if ((running && pause_sandbox(cluster->supervisor, sandbox, true, &err) < 0) ||
               ownership_release(cluster, sandbox, &err) < 0) {
        if (!sandbox_is_removed(sandbox))
            note(drain, "stayed", sandbox, "reason", err.message);
    } else if (running) {
        g_autofree char *node = resume_elsewhere(cluster, sandbox, end_ms, &err);

        note(drain, node ? "moved" : "paused", sandbox, node ? "node" : "reason",
             node ? node : err.message);
        progress_report(drain->progress, "%s %s%s", sandbox->record.id,
                        node ? "now runs on " : "is paused", node ? node : "");
    }
}

json_t *drain_node(struct cluster *cluster, const struct progress *progress, struct error *err)
{
    struct drain drain = { .cluster = cluster, .progress = progress };

    if (cluster_check(cluster, err) < 0)
        return NULL;
    cluster->draining = true;
    membership_advertise(cluster);
    drain.report =
        json_pack("{s:s, s:[], s:[], s:[]}", "node", cluster->node, "moved", "paused", "stayed");

    /* Later passes catch the sandboxes that were on their way to this node. */
    for (int pass = 0; pass < MAX_PASSES; pass++) {
        g_autoptr(GPtrArray) sandboxes = drain.sandboxes =
            sandbox_table_list(cluster->supervisor->sandboxes);

        json_array_clear(json_object_get(drain.report, "stayed"));
        parallel_for((int)sandboxes->len, (int)g_get_num_processors(), move_one, &drain);
        if (json_array_size(json_object_get(drain.report, "stayed")) == sandboxes->len)
            break;
    }
    shared_history_hand_over(cluster, NULL);
    return drain.report;
}

void drain_undo(struct cluster *cluster)
{
    cluster->draining = false;
    membership_advertise(cluster);
}

int cluster_refuse_drained(const struct cluster *cluster, struct error *err)
{
    if (!cluster->draining)
        return 0;
    return error_set(
        err, ERROR_LIMIT,
        "node %s is drained, and no other node has room or can run this; see: ramet node ls",
        cluster->node);
}
