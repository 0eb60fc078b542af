#include "cluster/ownership.h"

#include "base/lock.h"
#include "base/log.h"
#include "cluster/membership.h"
#include "cluster/pins.h"
#include "cluster/records.h"
#include "sandbox/lifecycle.h"
#include "sandbox/states.h"

#include <signal.h>

#define TAKEN "the cluster gave up on this node while it had no lease"

enum { WRITE_TRIES = 3 };

struct ownership {
    _Atomic int64_t checked_lease;
    bool frozen;   /* the fence's own */
    GMutex taking; /* held from a record's claim until the sandbox is registered */

    GMutex lock;    /* for the next */
    json_t *doubts; /* ids whose records may be behind; true for one that was removed */
};

struct ownership *ownership_new(void)
{
    struct ownership *ownership = g_new0(struct ownership, 1);

    ownership->doubts = json_object();
    return ownership;
}

void ownership_free(struct ownership *ownership)
{
    json_decref(ownership->doubts);
    g_free(ownership);
}

static void doubt(struct ownership *ownership, const char *id, bool removed)
{
    LOCKED(&ownership->lock);
    json_object_set_new(ownership->doubts, id,
                        json_boolean(removed || json_get_flag(ownership->doubts, id)));
}

/* Returns whether it was removed. */
static bool take_doubt(struct ownership *ownership, const char *id)
{
    LOCKED(&ownership->lock);
    bool removed = json_get_flag(ownership->doubts, id);

    json_object_del(ownership->doubts, id);
    return removed;
}

/* `row` NULL deletes the record, if that is ours. */
static int write_ours(struct cluster *cluster, const char *id, const json_t *row, bool is_new,
                      struct error *err)
{
    const char *name = json_get_text(row, "name");

    PIN_SCOPE(cluster);
    for (int try = 0; try < WRITE_TRIES; try++) {
        AUTO_JSON *entry = records_get(cluster, id, err);

        if (!entry)
            return -1;
        if (!records_is_ours(cluster, entry) && (etcd_value(entry) || !is_new))
            return row ? error_set(err, ERROR_CONFLICT, "sandbox %s is no longer this node's", id)
                       : 0;

        int done = records_write(cluster, id, entry, row, err);
        if (done != 0)
            return done;
        if (name && records_check_name(cluster, name, id, err) < 0)
            return -1;
    }
    return error_set(err, ERROR_UNAVAILABLE, "node %s lost its lease meanwhile", cluster->node);
}

static int record(struct custodian *custodian, struct sandbox *sandbox, const json_t *row,
                  struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(custodian, custodian);

    sandbox_set_node(sandbox, cluster->node);
    if (membership_check(cluster, err) == 0 &&
        write_ours(cluster, sandbox->id, row, !sandbox->recorded, err) >= 0) {
        sandbox->recorded = true;
        return 0;
    }
    doubt(cluster->ownership, sandbox->id, false);
    return -1;
}

static int forget(struct custodian *custodian, struct sandbox *sandbox, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(custodian, custodian);

    if (membership_check(cluster, err) == 0 &&
        write_ours(cluster, sandbox->id, NULL, false, err) >= 0)
        return 0;
    doubt(cluster->ownership, sandbox->id, true);
    return -1;
}

int ownership_check(struct cluster *cluster, struct error *err)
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

static int check(struct custodian *custodian, struct error *err)
{
    return ownership_check(CLUSTER_OF(custodian, custodian), err);
}

void ownership_attach(struct cluster *cluster)
{
    cluster->custodian = (struct custodian){ .record = record, .forget = forget, .check = check };
    cluster->host->custodian = &cluster->custodian;
}

int ownership_review_catalog(struct cluster *cluster, struct error *err)
{
    struct catalog *catalog = cluster->host->catalog;
    int64_t lease = membership_lease(cluster);
    AUTO_JSON *rows = catalog_list(catalog, CATALOG_SANDBOXES, err);
    AUTO_JSON *entries =
        rows ? etcd_list(cluster->etcd, &(struct etcd_range){ .prefix = SANDBOXES }, err) : NULL;
    AUTO_JSON *ours = json_object();

    if (!entries)
        return -1;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *id = json_get_text(records_row(json_array_get(entries, i)), "id");

        if (records_is_ours(cluster, json_array_get(entries, i))) {
            json_object_set_new(ours, id, json_true());
            doubt(cluster->ownership, id, false);
        }
    }

    /* Without its row, a sandbox's VMM and folder are cleared away as the host starts. */
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *id = json_get_text(json_array_get(rows, i), "id");

        if (!json_object_get(ours, id) &&
            catalog_delete(catalog, CATALOG_SANDBOXES, id, true, err) < 0)
            return -1;
    }
    cluster->ownership->checked_lease = lease;
    return 0;
}

void ownership_begin(struct cluster *cluster)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(cluster->host->sandboxes);

    for (guint i = 0; i < sandboxes->len; i++)
        sandbox_set_node(sandboxes->pdata[i], cluster->node);
}

void ownership_fence(struct cluster *cluster)
{
    struct error why;
    bool frozen = ownership_check(cluster, &why) < 0;
    bool was_frozen = cluster->ownership->frozen;

    if (!frozen && !was_frozen)
        return;

    /* Again and again, for one whose start was under way. */
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(cluster->host->sandboxes);
    for (guint i = 0; i < sandboxes->len; i++)
        sandbox_signal(sandboxes->pdata[i], frozen ? SIGSTOP : SIGCONT);
    cluster->ownership->frozen = frozen;
    if (!frozen)
        log_info("node %s has its lease again, and has thawed its sandboxes", cluster->node);
    else if (!was_frozen)
        log_warn("%s", why.message);
}

static bool is_recorded(struct sandbox *sandbox)
{
    LOCKED(&sandbox->recording);
    return sandbox->recorded;
}

/* Destroys it unless it is still ours. */
static int verify(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    AUTO_JSON *entry = is_recorded(sandbox) ? records_get(cluster, sandbox->id, err) : json_null();

    if (!entry)
        return -1;
    if (!json_is_null(entry) && !records_is_ours(cluster, entry)) {
        int pidfd = sandbox_stop(sandbox, TAKEN); /* a frozen VMM would answer nothing */

        closep(&pidfd);
        lifecycle_remove(cluster->host, sandbox, TAKEN);
    }
    return 0;
}

/* 0 if it is busy, and so has to wait. */
static int write_anew(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    STORE_LOCKED(cluster->host->store);
    if (verify(cluster, sandbox, err) < 0)
        return -1;
    if (sandbox_state(sandbox) == SANDBOX_RESEALING || !g_mutex_trylock(&sandbox->busy))
        return sandbox_is_removed(sandbox);

    int result =
        states_persist(cluster->host, sandbox, sandbox_state(sandbox) == SANDBOX_PAUSED, err);
    g_mutex_unlock(&sandbox->busy);
    return result < 0 ? -1 : 1;
}

static int settle(struct cluster *cluster, const char *id, bool removed, struct error *err)
{
    g_autoptr(GMutexLocker) taking = g_mutex_locker_new(&cluster->ownership->taking);
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox = sandbox_table_find_exact(cluster->host->sandboxes, id);

    if (sandbox) {
        g_clear_pointer(&taking, g_mutex_locker_free);
        return write_anew(cluster, sandbox, err);
    }

    AUTO_JSON *entry = records_get(cluster, id, err);
    if (!entry || !records_is_ours(cluster, entry))
        return entry ? 1 : -1;
    return removed ? records_write(cluster, id, entry, NULL, err)
                   : records_let_go(cluster, entry, err);
}

int ownership_settle(struct cluster *cluster, const char *id, struct error *err)
{
    bool removed = take_doubt(cluster->ownership, id);
    int done = settle(cluster, id, removed, err);

    if (done <= 0)
        doubt(cluster->ownership, id, removed);
    return done < 0 ? -1 : 0;
}

static json_t *list_doubts(struct ownership *ownership)
{
    LOCKED(&ownership->lock);
    return json_copy(ownership->doubts);
}

void ownership_mend(struct cluster *cluster)
{
    int64_t lease = membership_lease(cluster);
    struct error err;
    const char *id;
    json_t *unused;

    if (!lease || membership_check(cluster, &err) < 0)
        return;
    if (lease != cluster->ownership->checked_lease) {
        g_autoptr(GPtrArray) sandboxes = sandbox_table_list(cluster->host->sandboxes);

        for (guint i = 0; i < sandboxes->len; i++)
            if (verify(cluster, sandboxes->pdata[i], &err) < 0)
                return;
        cluster->ownership->checked_lease = lease;
    }

    AUTO_JSON *doubts = list_doubts(cluster->ownership);
    json_object_foreach (doubts, id, unused)
        if (ownership_settle(cluster, id, &err) < 0 && err.kind == ERROR_UNAVAILABLE)
            return;
}

int ownership_take(struct cluster *cluster, const json_t *entry, struct error *err)
{
    struct host *host = cluster->host;
    AUTO(sandbox_unrefp) struct sandbox *sandbox = records_sandbox(cluster, entry, err);

    if (!sandbox)
        return -1;

    LOCKED(&cluster->ownership->taking);
    int won = records_write(cluster, sandbox->id, entry, records_row(entry), err);
    if (won == 0)
        return 0;
    sandbox_set_node(sandbox, cluster->node);
    if (won > 0 &&
        catalog_put(host->catalog, CATALOG_SANDBOXES, records_row(entry), false, err) == 0 &&
        sandbox_table_add(host->sandboxes, &sandbox, 1, NULL, err) == 0)
        return 1;
    doubt(cluster->ownership, sandbox->id, false);
    return -1;
}

int ownership_take_expired(struct cluster *cluster, struct error *err)
{
    AUTO_JSON *entries = records_list(cluster, err);

    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        AUTO(sandbox_unrefp)
        struct sandbox *sandbox =
            json_get_text(etcd_value(entry), "home") ? NULL : records_sandbox(cluster, entry, err);
        int64_t end_ms = sandbox ? sandbox_end_ms(sandbox) : 0;

        if (end_ms && end_ms <= clock_wall_ms() && ownership_take(cluster, entry, err) < 0)
            return -1;
    }
    return entries ? 0 : -1;
}

static int let_go(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    STORE_LOCKED(cluster->host->store);
    LOCKED(&sandbox->busy);
    if (sandbox_is_live(sandbox) || sandbox_is_removed(sandbox))
        return 0;
    if (states_persist(cluster->host, sandbox, true, err) < 0)
        return -1;

    LOCKED(&cluster->ownership->taking);
    AUTO_JSON *entry = records_get(cluster, sandbox->id, err);
    int done = !entry                            ? -1
               : records_is_ours(cluster, entry) ? records_let_go(cluster, entry, err)
                                                 : 1;
    if (done > 0)
        return lifecycle_unregister(cluster->host, sandbox, "it was handed over to the cluster");
    doubt(cluster->ownership, sandbox->id, false);
    return done;
}

int ownership_release(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    int done = let_go(cluster, sandbox, err);

    if (done > 0)
        lifecycle_teardown(cluster->host, sandbox);
    return done;
}
