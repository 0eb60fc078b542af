#include "cluster/ownership.h"

#include "base/lock.h"
#include "base/log.h"
#include "cluster/membership.h"
#include "cluster/pins.h"
#include "cluster/records.h"
#include "cluster/shared_history.h"
#include "sandbox/change.h"
#include "sandbox/lifecycle.h"
#include "sandbox/pause.h"
#include "sandbox/recording.h"
#include "sandbox/recovery.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"

#define TAKEN "the cluster gave up on this node while it had no lease"

enum { WRITE_TRIES = 3 };

struct ownership {
    _Atomic int64_t checked_lease;
    bool fenced;   /* only ownership_fence uses this */
    GMutex taking; /* held while a sandbox is being taken or given up */

    GMutex lock;   /* for `dirty` */
    json_t *dirty; /* ids whose records in etcd may be stale; true if the sandbox was removed */
};

struct ownership *ownership_new(void)
{
    struct ownership *ownership = g_new0(struct ownership, 1);

    ownership->dirty = json_object();
    return ownership;
}

void ownership_free(struct ownership *ownership)
{
    json_decref(ownership->dirty);
    g_free(ownership);
}

static void mark_dirty(struct ownership *ownership, const char *id, bool removed)
{
    LOCKED(&ownership->lock);
    json_object_set_new(ownership->dirty, id,
                        json_boolean(removed || json_get_flag(ownership->dirty, id)));
}

/* Clears a record's dirty mark, and returns whether the sandbox was removed. */
static bool take_dirty(struct ownership *ownership, const char *id)
{
    LOCKED(&ownership->lock);
    bool removed = json_get_flag(ownership->dirty, id);

    json_object_del(ownership->dirty, id);
    return removed;
}

/*
 * For a sandbox whose record no longer names this node. The node that deletes a record tells of the
 * end, except that an ephemeral sandbox's record goes with its node's lease, and nobody tells.
 */
static void note_not_ours(struct sandbox *sandbox, const struct cluster_record *record)
{
    if (sandbox->in_cluster &&
        (record->revision || (!sandbox->deletes_record && !sandbox->record.ephemeral)))
        sandbox->handed_over = true;
}

/* Writes a record that is new or this node's. A `record` of NULL deletes it. */
static int write_ours(struct cluster *cluster, struct sandbox *sandbox,
                      const struct sandbox_record *record, struct error *err)
{
    AUTO(cluster_record_clear) struct cluster_record old = { 0 };
    const char *id = sandbox->record.id;

    PIN_SCOPE(cluster);
    for (int try = 0; try < WRITE_TRIES; try++) {
        int found = records_get(cluster, id, &old, err);

        if (found < 0)
            return -1;

        bool is_ours = records_is_ours(cluster, &old);
        if (found)
            sandbox->deletes_record = is_ours && !record;
        if (!is_ours && !record) {
            note_not_ours(sandbox, &old);
            return 0;
        }
        if (!is_ours && (found || sandbox->in_cluster))
            return error_set(err, ERROR_CONFLICT, "sandbox %s is no longer this node's", id);

        int done = records_write(cluster, &old, record, err);
        if (done != 0)
            return done;
        if (record && record->name && records_check_name(cluster, record->name, id, err) < 0)
            return -1;
    }
    return error_set(err, ERROR_UNAVAILABLE, "node %s lost its lease meanwhile", cluster->node);
}

static int put_record(struct ownership_ops *ops, struct sandbox *sandbox,
                      const struct sandbox_record *record, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(ops, ownership_ops);

    sandbox_set_node(sandbox, cluster->node);
    if (membership_check(cluster, err) == 0 && write_ours(cluster, sandbox, record, err) >= 0) {
        sandbox->in_cluster = true;
        return 0;
    }
    mark_dirty(cluster->ownership, sandbox->record.id, false);
    return -1;
}

static int remove_record(struct ownership_ops *ops, struct sandbox *sandbox, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(ops, ownership_ops);

    if (membership_check(cluster, err) == 0 && write_ours(cluster, sandbox, NULL, err) >= 0)
        return 0;
    mark_dirty(cluster->ownership, sandbox->record.id, true);
    return -1;
}

int cluster_check(struct cluster *cluster, struct error *err)
{
    if (membership_check(cluster, err) < 0)
        return -1;
    if (membership_lease(cluster) != cluster->ownership->checked_lease)
        return error_set(
            err, ERROR_UNAVAILABLE,
            "node %s has a new lease in etcd, and is checking which sandboxes are still its own",
            cluster->node);
    return 0;
}

static int check(struct ownership_ops *ops, struct error *err)
{
    return cluster_check(CLUSTER_OF(ops, ownership_ops), err);
}

static int list(struct ownership_ops *ops, GPtrArray *infos, struct error *err)
{
    return cluster_list_sandboxes(CLUSTER_OF(ops, ownership_ops), infos, err);
}

void ownership_attach(struct cluster *cluster)
{
    cluster->ownership_ops = (struct ownership_ops){
        .put = put_record, .remove = remove_record, .list = list, .check = check
    };
    cluster->supervisor->ownership = &cluster->ownership_ops;
}

/*
 * Whether the cluster has marked as lost the very VM that `own` describes. This node then has the
 * only disk of that sandbox, wherever the record has gone since.
 */
static bool was_lost_here(const struct cluster_record *record, const struct sandbox_record *own)
{
    return record->usable && record->sandbox.state == SANDBOX_FAILED &&
           sandbox_record_has_run(own) && strcmp(record->sandbox.generation, own->generation) == 0;
}

/*
 * Makes this node the owner of a sandbox that was lost with it, and returns 1 if it was. The
 * sandbox stays failed, unless this node had paused it without the cluster hearing of that.
 */
static int take_back(struct cluster *cluster, const struct sandbox_record *own,
                     struct cluster_record *record, struct error *err)
{
    for (int try = 0; try < WRITE_TRIES; try++) {
        if (records_get(cluster, own->id, record, err) < 0)
            return -1;
        if (!was_lost_here(record, own))
            return 0;

        int done = records_write(cluster, record,
                                 sandbox_state_is_paused(own->state) ? own : &record->sandbox, err);
        if (done != 0)
            return done;
    }
    return ownership_keeps_moving(own->id, err);
}

/* Without its row, a sandbox's VMM and folder are cleared away by supervisor_start. */
static int review_foreign_row(struct cluster *cluster, const json_t *row, struct error *err)
{
    struct catalog *catalog = cluster->artifacts->catalog;
    AUTO(sandbox_record_clear) struct sandbox_record own = { 0 };
    AUTO(cluster_record_clear) struct cluster_record record = { 0 };
    int taken =
        sandbox_record_from_row(row, &own, err) < 0 ? 0 : take_back(cluster, &own, &record, err);

    if (taken <= 0)
        return taken < 0 ? -1
                         : catalog_delete(catalog, CATALOG_SANDBOXES, json_get_text(row, "id"),
                                          true, err);

    if (own.state == SANDBOX_PAUSED)
        return 0;

    AUTO_JSON *failed = sandbox_record_to_row(&record.sandbox);
    return catalog_put(catalog, CATALOG_SANDBOXES, failed, true, err);
}

int ownership_review_catalog(struct cluster *cluster, struct error *err)
{
    struct catalog *catalog = cluster->artifacts->catalog;
    int64_t lease = membership_lease(cluster);
    AUTO_JSON *rows = catalog_list(catalog, CATALOG_SANDBOXES, err);
    g_autoptr(GArray) records = rows ? records_read_all(cluster, err) : NULL;
    AUTO_JSON *ours = json_object();

    if (!records)
        return -1;
    for (guint i = 0; i < records->len; i++) {
        const struct cluster_record *record = &g_array_index(records, struct cluster_record, i);
        const char *id = record->sandbox.id;

        if (records_is_ours(cluster, record)) {
            json_object_set_new(ours, id, json_true());
            mark_dirty(cluster->ownership, id, false);
        }
    }

    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);

        if (!json_object_get(ours, json_get_text(row, "id")) &&
            review_foreign_row(cluster, row, err) < 0)
            return -1;
    }
    cluster->ownership->checked_lease = lease;
    return 0;
}

void ownership_begin(struct cluster *cluster)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(cluster->supervisor->sandboxes);

    for (guint i = 0; i < sandboxes->len; i++)
        sandbox_set_node(sandboxes->pdata[i], cluster->node);
}

void ownership_fence(struct cluster *cluster)
{
    struct error why;
    bool fenced = cluster_check(cluster, &why) < 0;
    bool was_fenced = cluster->ownership->fenced;

    if (!fenced && !was_fenced)
        return;

    /* The signal is repeated at each call, to catch a sandbox whose start was under way. */
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(cluster->supervisor->sandboxes);
    for (guint i = 0; i < sandboxes->len; i++)
        if (fenced)
            suspend_begin(cluster->supervisor, sandboxes->pdata[i], SUSPEND_FENCED, NULL);
        else
            suspend_end(cluster->supervisor, sandboxes->pdata[i], SUSPEND_FENCED);
    cluster->ownership->fenced = fenced;
    if (!fenced)
        log_info("node %s has its lease again, and lets its sandboxes run", cluster->node);
    else if (!was_fenced)
        log_warn("%s", why.message);
}

/* Fails the sandbox here too, as the cluster has told its clients. The disk stays. */
static void fail_as_recorded(struct cluster *cluster, struct sandbox *sandbox,
                             const struct cluster_record *record)
{
    struct error why;

    error_set(&why, ERROR_UNAVAILABLE, "%s", record->sandbox.reason);

    int pidfd = sandbox_kill_vmm(sandbox, why.message);
    closep(&pidfd);

    LOCKED(&sandbox->busy);
    states_enter_failed(cluster->supervisor, sandbox, &why);
}

/* Whether this node has only the record of a sandbox that was lost with another node. */
static bool is_without_disk(struct cluster *cluster, struct sandbox *sandbox)
{
    return sandbox_state(sandbox) == SANDBOX_FAILED &&
           !recovery_has_disk(cluster->supervisor, sandbox);
}

/* Takes the sandbox back, or removes it, if its record in etcd no longer names this node. */
static int verify(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    AUTO(cluster_record_clear) struct cluster_record record = { 0 };
    AUTO(sandbox_record_clear) struct sandbox_record own = { 0 };

    if (!sandbox->in_cluster)
        return 0;
    if (records_get(cluster, sandbox->record.id, &record, err) < 0)
        return -1;
    if (records_is_ours(cluster, &record))
        return 0;
    sandbox_copy_record(sandbox, &own);

    int taken = is_without_disk(cluster, sandbox) ? 0 : take_back(cluster, &own, &record, err);
    if (taken > 0 && !sandbox_state_is_paused(own.state)) {
        fail_as_recorded(cluster, sandbox, &record);
    } else if (taken == 0) {
        int pidfd = sandbox_kill_vmm(sandbox, TAKEN); /* a stopped VMM would answer nothing */

        closep(&pidfd);
        note_not_ours(sandbox, &record);
        lifecycle_discard(cluster->supervisor, sandbox, TAKEN);
    }
    return MIN(taken, 0);
}

/* Writes a sandbox's record again. Returns 1 when done, and 0 if the sandbox is busy. */
static int rewrite_record(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    STORE_SCOPE(cluster->artifacts->store);
    if (verify(cluster, sandbox, err) < 0)
        return -1;
    if (sandbox_state(sandbox) == SANDBOX_STARTING || !g_mutex_trylock(&sandbox->busy))
        return sandbox_is_removed(sandbox);

    int result = change_store_present(cluster->supervisor, sandbox, err);
    g_mutex_unlock(&sandbox->busy);
    return result < 0 ? -1 : 1;
}

static int reconcile_record(struct cluster *cluster, const char *id, bool removed,
                            struct error *err)
{
    g_autoptr(GMutexLocker) taking = g_mutex_locker_new(&cluster->ownership->taking);
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox = sandbox_table_find_exact(cluster->supervisor->sandboxes, id);

    if (sandbox) {
        g_clear_pointer(&taking, g_mutex_locker_free);
        return rewrite_record(cluster, sandbox, err);
    }

    AUTO(cluster_record_clear) struct cluster_record record = { 0 };
    if (records_get(cluster, id, &record, err) < 0)
        return -1;
    if (!records_is_ours(cluster, &record))
        return 1;
    return removed ? records_write(cluster, &record, NULL, err)
                   : records_disown(cluster, &record, err);
}

int ownership_reconcile_one(struct cluster *cluster, const char *id, struct error *err)
{
    bool removed = take_dirty(cluster->ownership, id);
    int done = reconcile_record(cluster, id, removed, err);

    if (done <= 0)
        mark_dirty(cluster->ownership, id, removed);
    return done < 0 ? -1 : 0;
}

static json_t *list_dirty(struct ownership *ownership)
{
    LOCKED(&ownership->lock);
    return json_copy(ownership->dirty);
}

void ownership_reconcile(struct cluster *cluster)
{
    int64_t lease = membership_lease(cluster);
    struct error err;
    const char *id;
    json_t *unused;

    if (!lease || membership_check(cluster, &err) < 0)
        return;
    if (lease != cluster->ownership->checked_lease) {
        g_autoptr(GPtrArray) sandboxes = sandbox_table_list(cluster->supervisor->sandboxes);

        for (guint i = 0; i < sandboxes->len; i++)
            if (verify(cluster, sandboxes->pdata[i], &err) < 0)
                return;
        cluster->ownership->checked_lease = lease;
    }

    AUTO_JSON *dirty = list_dirty(cluster->ownership);
    json_object_foreach (dirty, id, unused)
        if (ownership_reconcile_one(cluster, id, &err) < 0 && err.kind == ERROR_UNAVAILABLE)
            return;
}

int ownership_keeps_moving(const char *reference, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "sandbox '%.100s' is moving between nodes; try again",
                     reference);
}

void ownership_recheck_lost(struct cluster *cluster, struct sandbox *sandbox)
{
    struct error ignored;

    if (is_without_disk(cluster, sandbox))
        verify(cluster, sandbox, &ignored);
}

int ownership_take(struct cluster *cluster, const struct cluster_record *record, struct error *err)
{
    struct supervisor *supervisor = cluster->supervisor;
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox =
        cluster_record_check_usable(record, err) < 0
            ? NULL
            : sandbox_new(&record->sandbox, supervisor->config->network, NULL, err);
    AUTO_JSON *row = sandbox_record_to_row(&record->sandbox);

    if (!sandbox)
        return -1;

    LOCKED(&cluster->ownership->taking);
    int won = records_write(cluster, record, &record->sandbox, err);
    if (won == 0)
        return 0;
    sandbox_set_node(sandbox, cluster->node);
    if (won > 0)
        recording_continue(supervisor, sandbox, true);
    if (won > 0 &&
        catalog_put(cluster->artifacts->catalog, CATALOG_SANDBOXES, row, false, err) == 0 &&
        sandbox_table_add(supervisor->sandboxes, &sandbox, 1, NULL, err) == 0)
        return 1;
    mark_dirty(cluster->ownership, record->sandbox.id, false);
    return -1;
}

int ownership_take_expired(struct cluster *cluster, struct error *err)
{
    g_autoptr(GArray) records = records_list(cluster, err);

    for (guint i = 0; records && i < records->len; i++) {
        const struct cluster_record *record = &g_array_index(records, struct cluster_record, i);
        int64_t end_ms =
            record->owner.hex[0] || !record->usable ? 0 : sandbox_record_end_ms(&record->sandbox);

        if (end_ms && end_ms <= clock_wall_ms() && ownership_take(cluster, record, err) < 0)
            return -1;
    }
    return records ? 0 : -1;
}

static int give_up(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    STORE_SCOPE(cluster->artifacts->store);
    LOCKED(&sandbox->busy);
    if (sandbox_is_live(sandbox) || sandbox_is_removed(sandbox) ||
        recovery_has_disk(cluster->supervisor, sandbox))
        return 0;
    if (change_store_present(cluster->supervisor, sandbox, err) < 0)
        return -1;
    shared_history_hand_over(cluster, sandbox->record.id);

    LOCKED(&cluster->ownership->taking);
    AUTO(cluster_record_clear) struct cluster_record record = { 0 };
    int done = records_get(cluster, sandbox->record.id, &record, err) < 0 ? -1
               : records_is_ours(cluster, &record) ? records_disown(cluster, &record, err)
                                                   : 1;
    sandbox->handed_over = done > 0 && !sandbox->deletes_record;
    if (done > 0)
        return lifecycle_unregister(cluster->supervisor, sandbox,
                                    "it was handed over to the cluster", err);
    mark_dirty(cluster->ownership, sandbox->record.id, false);
    return done;
}

int ownership_release(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    if (recovery_has_disk(cluster->supervisor, sandbox) &&
        pause_failed(cluster->supervisor, sandbox, err) < 0)
        return -1;

    int done = give_up(cluster, sandbox, err);

    if (done > 0)
        lifecycle_teardown(cluster->supervisor, sandbox);
    return done;
}
