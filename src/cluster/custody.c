#include "cluster/custody.h"

#include "base/lock.h"
#include "base/log.h"
#include "cluster/holds.h"
#include "cluster/membership.h"
#include "cluster/roster.h"
#include "sandbox/lifecycle.h"
#include "sandbox/states.h"

#include <signal.h>

#define TAKEN "the cluster gave up on this node while it had no lease"

enum { WRITE_TRIES = 3 };

struct custody {
    _Atomic int64_t checked_lease;
    bool frozen;   /* the fence's own */
    GMutex taking; /* held from a record's claim until the sandbox is registered */

    GMutex lock;    /* for the next */
    json_t *doubts; /* ids whose records may be behind; true for one that was removed */
};

struct custody *custody_new(void)
{
    struct custody *custody = g_new0(struct custody, 1);

    custody->doubts = json_object();
    return custody;
}

void custody_free(struct custody *custody)
{
    json_decref(custody->doubts);
    g_free(custody);
}

static void doubt(struct custody *custody, const char *id, bool removed)
{
    LOCKED(&custody->lock);
    json_object_set_new(custody->doubts, id,
                        json_boolean(removed || json_get_flag(custody->doubts, id)));
}

/* Returns whether it was removed. */
static bool take_doubt(struct custody *custody, const char *id)
{
    LOCKED(&custody->lock);
    bool removed = json_get_flag(custody->doubts, id);

    json_object_del(custody->doubts, id);
    return removed;
}

/* `row` NULL deletes the record, if that is ours. */
static int write_ours(struct cluster *cluster, const char *id, const json_t *row, bool is_new,
                      struct error *err)
{
    const char *name = json_get_text(row, "name");

    HOLDING(cluster);
    for (int try = 0; try < WRITE_TRIES; try++) {
        AUTO_JSON *entry = roster_get(cluster, id, err);

        if (!entry)
            return -1;
        if (!roster_is_ours(cluster, entry) && (etcd_value(entry) || !is_new))
            return row ? error_set(err, ERROR_CONFLICT, "sandbox %s is no longer this node's", id)
                       : 0;

        int done = roster_write(cluster, id, entry, row, err);
        if (done != 0)
            return done;
        if (name && roster_check_name(cluster, name, id, err) < 0)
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
    doubt(cluster->custody, sandbox->id, false);
    return -1;
}

static int forget(struct custodian *custodian, struct sandbox *sandbox, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(custodian, custodian);

    if (membership_check(cluster, err) == 0 &&
        write_ours(cluster, sandbox->id, NULL, false, err) >= 0)
        return 0;
    doubt(cluster->custody, sandbox->id, true);
    return -1;
}

int custody_check(struct cluster *cluster, struct error *err)
{
    if (membership_check(cluster, err) < 0)
        return -1;
    if (membership_lease(cluster) != cluster->custody->checked_lease)
        return error_set(
            err, ERROR_UNAVAILABLE,
            "node %s has a new lease in etcd, and is checking which sandboxes are still its own",
            cluster->node);
    return 0;
}

static int check(struct custodian *custodian, struct error *err)
{
    return custody_check(CLUSTER_OF(custodian, custodian), err);
}

void custody_attach(struct cluster *cluster)
{
    cluster->custodian = (struct custodian){ .record = record, .forget = forget, .check = check };
    cluster->host->custodian = &cluster->custodian;
}

int custody_review_catalog(struct cluster *cluster, struct error *err)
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
        const char *id = json_get_text(roster_row(json_array_get(entries, i)), "id");

        if (roster_is_ours(cluster, json_array_get(entries, i))) {
            json_object_set_new(ours, id, json_true());
            doubt(cluster->custody, id, false);
        }
    }

    /* Without its row, a sandbox's VMM and folder are cleared away as the host starts. */
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *id = json_get_text(json_array_get(rows, i), "id");

        if (!json_object_get(ours, id) &&
            catalog_delete(catalog, CATALOG_SANDBOXES, id, true, err) < 0)
            return -1;
    }
    cluster->custody->checked_lease = lease;
    return 0;
}

void custody_begin(struct cluster *cluster)
{
    g_autoptr(GPtrArray) sandboxes = registry_list(cluster->host->registry);

    for (guint i = 0; i < sandboxes->len; i++)
        sandbox_set_node(sandboxes->pdata[i], cluster->node);
}

void custody_fence(struct cluster *cluster)
{
    struct error why;
    bool frozen = custody_check(cluster, &why) < 0;
    bool was_frozen = cluster->custody->frozen;

    if (!frozen && !was_frozen)
        return;

    /* Again and again, for one whose start was under way. */
    g_autoptr(GPtrArray) sandboxes = registry_list(cluster->host->registry);
    for (guint i = 0; i < sandboxes->len; i++)
        sandbox_signal(sandboxes->pdata[i], frozen ? SIGSTOP : SIGCONT);
    cluster->custody->frozen = frozen;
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
    AUTO_JSON *entry = is_recorded(sandbox) ? roster_get(cluster, sandbox->id, err) : json_null();

    if (!entry)
        return -1;
    if (!json_is_null(entry) && !roster_is_ours(cluster, entry)) {
        int pidfd = sandbox_stop(sandbox, TAKEN); /* a frozen VMM would answer nothing */

        closep(&pidfd);
        lifecycle_remove(cluster->host, sandbox, TAKEN);
    }
    return 0;
}

/* 0 if it is busy, and so has to wait. */
static int write_anew(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    STORE_HELD(cluster->host->store);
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
    g_autoptr(GMutexLocker) taking = g_mutex_locker_new(&cluster->custody->taking);
    AUTO(sandbox_unrefp) struct sandbox *sandbox = registry_find_exact(cluster->host->registry, id);

    if (sandbox) {
        g_clear_pointer(&taking, g_mutex_locker_free);
        return write_anew(cluster, sandbox, err);
    }

    AUTO_JSON *entry = roster_get(cluster, id, err);
    if (!entry || !roster_is_ours(cluster, entry))
        return entry ? 1 : -1;
    return removed ? roster_write(cluster, id, entry, NULL, err)
                   : roster_let_go(cluster, entry, err);
}

int custody_settle(struct cluster *cluster, const char *id, struct error *err)
{
    bool removed = take_doubt(cluster->custody, id);
    int done = settle(cluster, id, removed, err);

    if (done <= 0)
        doubt(cluster->custody, id, removed);
    return done < 0 ? -1 : 0;
}

static json_t *list_doubts(struct custody *custody)
{
    LOCKED(&custody->lock);
    return json_copy(custody->doubts);
}

void custody_mend(struct cluster *cluster)
{
    int64_t lease = membership_lease(cluster);
    struct error err;
    const char *id;
    json_t *unused;

    if (!lease || membership_check(cluster, &err) < 0)
        return;
    if (lease != cluster->custody->checked_lease) {
        g_autoptr(GPtrArray) sandboxes = registry_list(cluster->host->registry);

        for (guint i = 0; i < sandboxes->len; i++)
            if (verify(cluster, sandboxes->pdata[i], &err) < 0)
                return;
        cluster->custody->checked_lease = lease;
    }

    AUTO_JSON *doubts = list_doubts(cluster->custody);
    json_object_foreach (doubts, id, unused)
        if (custody_settle(cluster, id, &err) < 0 && err.kind == ERROR_UNAVAILABLE)
            return;
}

int custody_take(struct cluster *cluster, const json_t *entry, struct error *err)
{
    struct host *host = cluster->host;
    AUTO(sandbox_unrefp) struct sandbox *sandbox = roster_sandbox(cluster, entry, err);

    if (!sandbox)
        return -1;

    LOCKED(&cluster->custody->taking);
    int won = roster_write(cluster, sandbox->id, entry, roster_row(entry), err);
    if (won == 0)
        return 0;
    sandbox_set_node(sandbox, cluster->node);
    if (won > 0 &&
        catalog_put(host->catalog, CATALOG_SANDBOXES, roster_row(entry), false, err) == 0 &&
        registry_add(host->registry, &sandbox, 1, NULL, err) == 0)
        return 1;
    doubt(cluster->custody, sandbox->id, false);
    return -1;
}

int custody_take_expired(struct cluster *cluster, struct error *err)
{
    AUTO_JSON *entries = roster_list(cluster, err);

    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        AUTO(sandbox_unrefp)
        struct sandbox *sandbox =
            json_get_text(etcd_value(entry), "home") ? NULL : roster_sandbox(cluster, entry, err);
        int64_t end_ms = sandbox ? sandbox_end_ms(sandbox) : 0;

        if (end_ms && end_ms <= clock_wall_ms() && custody_take(cluster, entry, err) < 0)
            return -1;
    }
    return entries ? 0 : -1;
}

static int let_go(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    STORE_HELD(cluster->host->store);
    LOCKED(&sandbox->busy);
    if (sandbox_is_live(sandbox) || sandbox_is_removed(sandbox))
        return 0;
    if (states_persist(cluster->host, sandbox, true, err) < 0)
        return -1;

    LOCKED(&cluster->custody->taking);
    AUTO_JSON *entry = roster_get(cluster, sandbox->id, err);
    int done = !entry                           ? -1
               : roster_is_ours(cluster, entry) ? roster_let_go(cluster, entry, err)
                                                : 1;
    if (done > 0)
        return lifecycle_unlist(cluster->host, sandbox, "it was handed over to the cluster");
    doubt(cluster->custody, sandbox->id, false);
    return done;
}

int custody_release(struct cluster *cluster, struct sandbox *sandbox, struct error *err)
{
    int done = let_go(cluster, sandbox, err);

    if (done > 0)
        lifecycle_dismantle(cluster->host, sandbox);
    return done;
}
