#include "cluster/rekey.h"

#include "base/log.h"
#include "base/text.h"
#include "cluster/bucket.h"
#include "cluster/bucket_gc.h"
#include "cluster/membership.h"
#include "cluster/peer_conn.h"
#include "cluster/shared_history.h"

enum { POLL_MS = 100, RETRY_MS = 500, WRITES_WAIT_MS = 120 * 1000, NODES_AT_ONCE = 16 };

/* How long peers may use the next key, so that the key of a change that fails is not accepted. */
enum { EXPECT_MS = 60 * 1000 };

static const struct progress silent = { .hangup_fd = -1 };

int rekey_follow(struct cluster *cluster, const char *next, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + WRITES_WAIT_MS;

    if (etcd_read_identity(cluster->etcd, err) < 0)
        return -1;
    if (next)
        return keyring_expect(cluster->keyring, next, EXPECT_MS, err);

    const struct keys *previous = keyring_identity(cluster->keyring)->previous;
    while (previous && previous->writers > 0)
        if (clock_monotonic_ms() > deadline_ms || !cluster_sleep(cluster, POLL_MS))
            return error_set(err, ERROR_UNAVAILABLE, "a write to S3 under the old key goes on");
    return 0;
}

struct round {
    struct cluster *cluster;
    const json_t *nodes;
    const char *next;
};

static int tell_node(int index, void *data, struct error *err)
{
    const struct round *round = data;
    struct node node;

    node_from_json(json_array_get(round->nodes, (size_t)index), &node);
    if (membership_is_self(round->cluster, &node))
        return rekey_follow(round->cluster, round->next, err);

    AUTO_JSON *body = json_pack("{s:s*}", "next", round->next);
    AUTO(peer_conn_closep) struct peer_conn *peer = peer_conn_open(round->cluster, &node, err);
    AUTO_JSON *reply = peer ? peer_conn_call(peer, PEER_ROUTES "key", body, -1, err) : NULL;
    return reply ? 0 : -1;
}

/* Runs rekey_follow on each node that has a lease. A later node reads the identity as it joins. */
static int tell_nodes(struct cluster *cluster, const char *next, struct error *err)
{
    AUTO_JSON *nodes = membership_values(cluster, err);

    if (!nodes)
        return -1;
    return s3_in_parallel((int)json_array_size(nodes), NODES_AT_ONCE, tell_node,
                          &(struct round){ cluster, nodes, next }, err);
}

/* Sleeps, unless the client has left or the daemon is ending. */
static int rest(const struct cluster *cluster, const struct progress *progress, struct error *err)
{
    if (wait_hung_up(progress->hangup_fd) || !cluster_sleep(cluster, RETRY_MS))
        return error_set(err, ERROR_CANCELLED, "it was called off");
    return 0;
}

/* A node that is away, or that cannot open the identity, loses its lease within this time. */
static int await_nodes(struct cluster *cluster, const struct progress *progress, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + 2 * cluster->config->lease_ms;

    while (tell_nodes(cluster, NULL, err) < 0)
        if (clock_monotonic_ms() > deadline_ms || rest(cluster, progress, err) < 0)
            return -1;
    return 0;
}

static int store_identity(struct cluster *cluster, const struct identity *changed,
                          struct error *err)
{
    int done = etcd_write_identity(cluster->etcd, changed, err);

    if (done == 0)
        return error_set(err, ERROR_CONFLICT, "another node has changed the cluster key meanwhile");
    return MIN(done, 0);
}

/* After this, no node writes under the previous key, and no value in etcd is under it. */
static int reseal_etcd(struct cluster *cluster, const struct progress *progress, struct error *err)
{
    if (!keyring_identity(cluster->keyring)->previous)
        return 0;
    progress_report(progress, "encrypting etcd's values under the new key");
    return await_nodes(cluster, progress, err) < 0 ? -1 : etcd_reseal(cluster->etcd, err);
}

/* Collects, and with that finishes any change of the key and the encryption of format 1's data. */
static int collect(const struct bucket_gc *gc, const struct progress *progress, uint64_t *bytes,
                   struct error *err)
{
    struct cluster *cluster = gc->cluster;
    struct identity identity = *keyring_identity(cluster->keyring);
    bool changes_key = identity.previous;

    if (!identity_is_changing(&identity))
        return bucket_gc_run(gc, bytes, err);
    if (reseal_etcd(cluster, progress, err) < 0)
        return -1;
    progress_report(progress, "encrypting the bucket's data, and deleting its old form");
    if (bucket_gc_run(gc, bytes, err) < 0)
        return -1;
    if (changes_key) {
        int compacted = etcd_compact(cluster->etcd, err);

        if (compacted < 0)
            return -1;
        identity.history_kept = !compacted;
    }
    identity.previous = NULL;
    identity.has_plaintext = false;
    if (store_identity(cluster, &identity, err) < 0)
        return -1;
    log_info("all of the cluster's data is encrypted under its current key");
    return changes_key ? await_nodes(cluster, progress, err) : 0;
}

static int collect_store(struct cluster *cluster, bool dry_run, uint64_t *bytes, struct error *err)
{
    AUTO(bucket_gc_end) struct bucket_gc gc = { .cluster = cluster, .hangup_fd = -1 };

    if (!dry_run)
        return bucket_gc_begin(&gc, err) < 0 ? -1 : collect(&gc, &silent, bytes, err);
    if (etcd_read_identity(cluster->etcd, err) < 0)
        return -1;
    if (identity_is_changing(keyring_identity(cluster->keyring)))
        return error_set(err, ERROR_CONFLICT,
                         "the bucket's data is being encrypted; see: ramet node rekey --wait");
    return bucket_gc_run(&gc, bytes, err);
}

int cluster_collect(struct cluster *cluster, bool dry_run, uint64_t *bytes, struct error *err)
{
    return collect_store(cluster, dry_run, bytes, err) < 0
               ? -1
               : shared_history_sweep(cluster, dry_run, bytes, err);
}

static int finish(const struct bucket_gc *gc, const struct progress *progress, struct error *err)
{
    uint64_t bytes = 0;

    if (!identity_is_changing(keyring_identity(gc->cluster->keyring)) ||
        collect(gc, progress, &bytes, err) == 0)
        return 0;
    return error_set(err, err->kind == ERROR_CONFLICT ? ERROR_UNAVAILABLE : err->kind,
                     "the encryption under the current key is unfinished, and the nodes will try "
                     "again: %s",
                     err->message);
}

int rekey_resume(struct cluster *cluster, struct error *err)
{
    AUTO(bucket_gc_end) struct bucket_gc gc = { .cluster = cluster, .hangup_fd = -1 };

    return bucket_gc_begin(&gc, err) < 0 ? -1 : finish(&gc, &silent, err);
}

static int await_turn(struct bucket_gc *gc, const struct progress *progress, struct error *err)
{
    for (bool told = false; bucket_gc_begin(gc, err) < 0; told = true) {
        if (err->kind != ERROR_CONFLICT)
            return -1;
        if (!told)
            progress_report(progress, "waiting for the work that is under way in the bucket");
        if (rest(gc->cluster, progress, err) < 0)
            return -1;
    }
    return 0;
}

/* Checks that nothing stands in the way, and then writes the identity under `next`. */
static int begin(struct cluster *cluster, struct keys *next, struct error *err)
{
    struct identity identity = *keyring_identity(cluster->keyring);
    AUTO_JSON *retired = json_copy(identity.retired);

    if (json_object_get(retired, next->fingerprint.hex))
        return error_set(err, ERROR_INVALID,
                         "the first line of %s is an earlier key of this cluster; put a new key "
                         "there",
                         keyring_file_name(cluster->keyring));
    if (bucket_check(cluster, err) < 0 || bucket_check_key(cluster, next, err) < 0 ||
        tell_nodes(cluster, next->fingerprint.hex, err) < 0)
        return error_wrap(err, "the cluster key is unchanged");
    json_object_set_new(retired, identity.current->fingerprint.hex, json_true());
    identity.retired = retired;
    identity.previous = identity.current;
    identity.current = next;
    return store_identity(cluster, &identity, err);
}

/*
 * An unfinished change is finished first, unless the bucket is under `next` already. etcd is then
 * from a backup, and only its own part of that change is left to do.
 */
static int move_to(const struct bucket_gc *gc, struct keys *next, const struct progress *progress,
                   struct error *err)
{
    struct cluster *cluster = gc->cluster;

    if (!next || next == keyring_identity(cluster->keyring)->current)
        return finish(gc, progress, err);

    int restored = bucket_is_under(cluster, next, err);
    if (restored < 0 ||
        (restored ? reseal_etcd(cluster, progress, err) : finish(gc, progress, err)) < 0 ||
        begin(cluster, next, err) < 0)
        return -1;
    return finish(gc, progress, err);
}

static int replace_api_key(struct cluster *cluster, struct error *err)
{
    struct identity identity = *keyring_identity(cluster->keyring);
    g_autofree char *digits = text_random_hex(BLAKE3_OUT_LEN);

    identity.api_key = digest_from_text(digits);
    identity.api_key_is_derived = false;
    return store_identity(cluster, &identity, err);
}

json_t *rekey_run(struct cluster *cluster, struct rekey_request request,
                  const struct progress *progress, struct error *err)
{
    AUTO(bucket_gc_end)
    struct bucket_gc gc = { .cluster = cluster, .hangup_fd = progress->hangup_fd };
    const struct identity *before = keyring_identity(cluster->keyring);
    struct keys *next = request.only_wait ? NULL : keyring_read_first(cluster->keyring, err);

    if (!next && !request.only_wait)
        return NULL;
    /* Success would let the operator think that a key had been replaced. */
    if (next == before->current && !before->previous && !request.new_api_key) {
        error_set(err, ERROR_INVALID,
                  "the cluster uses the key on the first line of %s already; on every node, put a "
                  "new key above it",
                  keyring_file_name(cluster->keyring));
        return NULL;
    }
    if (await_turn(&gc, progress, err) < 0 || move_to(&gc, next, progress, err) < 0 ||
        (request.new_api_key && replace_api_key(cluster, err) < 0))
        return NULL;

    const struct identity *after = keyring_identity(cluster->keyring);
    return json_pack("{s:b, s:b, s:b, s:b}", "key_changed",
                     before->previous || after->current != before->current, "api_key_changed",
                     request.new_api_key, "old_key_gives_api_key",
                     after->api_key_is_derived && json_object_size(after->retired) > 0,
                     "etcd_history_kept", after->history_kept);
}
