#include "cluster/shared_history.h"

#include "base/io.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/cipher.h"
#include "cluster/membership.h"
#include "cluster/peer_conn.h"
#include "cluster/records.h"
#include "history/retention.h"
#include "history/segments.h"
#include "sandbox/recording.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#define FOLDER "history"
#define HEADS "history/"

enum {
    URGENT_MS = 1000, /* for a start, an end or another change of state */
    PERIOD_MS = 10 * 1000,
    HAND_OVER_MS = 10 * 1000,
    WRITE_TRIES = 3,

    /* A segment's name starts with its time, so that a sweep spares one whose head is on its way.
     */
    TIME_DIGITS = 12,
    SWEEP_AGE_MS = 3600 * 1000,
};

struct shared_history {
    struct history_share share;
    struct cluster *cluster;
    struct history *history;
    int wake; /* an eventfd */
    atomic_bool closing;
    int64_t lease; /* under which the last round ran */

    GMutex refreshing;
    int64_t revision; /* up to which the heads have been read */

    GMutex lock; /* guards the fields below */
    GCond changed;
    int64_t rounds_begun;
    int64_t rounds_ended; /* INT64_MAX once the thread has ended */
    bool has_failed;      /* in the last round that had work */
    struct error failure;
};

static int refresh(struct history_share *share, struct error *err)
{
    struct shared_history *shared = (struct shared_history *)share;

    LOCKED(&shared->refreshing);
    struct etcd_range range = { .prefix = HEADS, .after = shared->revision };
    AUTO_JSON *heads = etcd_list_values(shared->cluster->etcd, &range, err);
    if (!heads || segments_take_heads(shared->history, heads, err) < 0)
        return -1;
    shared->revision = range.revision;
    return 0;
}

static json_t *get_head(struct shared_history *shared, const char *id, struct error *err)
{
    g_autofree char *key = g_strconcat(HEADS, id, NULL);

    return etcd_get(shared->cluster->etcd, key, err);
}

/* Brings this host's copy of a head up to date, and returns its entry in etcd. */
static json_t *take_head(struct shared_history *shared, const char *id, struct error *err)
{
    AUTO_JSON *entry = get_head(shared, id, err);
    AUTO_JSON *heads = json_pack("[O*]", etcd_value(entry));

    return !entry || segments_take_heads(shared->history, heads, err) < 0 ? NULL : TAKE(entry);
}

static char *path_of(const json_t *segment)
{
    return g_strconcat(FOLDER "/", json_get_text(segment, "name"), NULL);
}

/* Adds the name and the key to `segment`. */
static int upload(struct cluster *cluster, json_t *segment, GBytes *plain, struct error *err)
{
    size_t size = g_bytes_get_size(plain);
    uint8_t *data = g_malloc(size + CIPHER_TAG_BYTES);
    g_autoptr(GBytes) sealed = g_bytes_new_take(data, size + CIPHER_TAG_BYTES);
    g_autofree char *random = text_random_hex(BLAKE3_OUT_LEN - TIME_DIGITS / 2);
    uint8_t key[CIPHER_KEY_BYTES];

    io_random(key, sizeof(key));
    json_object_set_new(segment, "key", json_base64(key, sizeof(key)));
    json_object_set_new(segment, "name",
                        json_sprintf("%0*lx%s", TIME_DIGITS, clock_wall_ms(), random));

    AUTO(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = cipher_new(key);
    g_autofree char *path = path_of(segment);
    cipher_encrypt(cipher, 0, g_bytes_get_data(plain, NULL), size, data, data + size);
    return s3_put(cluster->s3, path, sealed, err);
}

static GBytes *download(struct cluster *cluster, const json_t *segment, struct error *err)
{
    size_t size = (size_t)json_get_int(segment, "bytes");
    g_autofree char *path = path_of(segment);
    g_autoptr(GBytes) key = text_decode_base64(json_get_text(segment, "key"));
    g_autoptr(GBytes) sealed = s3_get_range(cluster->s3, path, 0, size + CIPHER_TAG_BYTES, err);

    if (!sealed)
        return NULL;

    AUTO(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = cipher_new(g_bytes_get_data(key, NULL));
    const uint8_t *data = g_bytes_get_data(sealed, NULL);
    g_autofree void *plain = g_malloc(size);
    if (cipher_decrypt(cipher, 0, data, size, data + size, plain))
        return g_bytes_new_take(TAKE(plain), size);
    error_set(err, ERROR_DAMAGED, "%s in S3 is damaged", path);
    return NULL;
}

static void delete_segments(struct cluster *cluster, const json_t *segments)
{
    struct error ignored; /* a sweep will find them */

    for (size_t i = 0; i < json_array_size(segments); i++) {
        g_autofree char *path = path_of(json_array_get(segments, i));

        if (s3_delete(cluster->s3, path, NULL, NULL, &ignored) < 0)
            return;
    }
}

/* Returns 1 when no segment is missing, and 0 if the head has changed meanwhile. */
static int fetch_missing(struct shared_history *shared, const char *id, struct error *err)
{
    AUTO_JSON *missing = segments_list_missing(shared->history, id, err);
    json_t *segment;
    size_t i;

    json_array_foreach (missing, i, segment) {
        g_autoptr(GBytes) contents = download(shared->cluster, segment, err);

        if (!contents && err->kind != ERROR_NOT_FOUND && err->kind != ERROR_DAMAGED)
            return -1;

        AUTO_JSON *entry = contents ? NULL : take_head(shared, id, err);
        if (!contents && !entry)
            return -1;
        if (etcd_value(entry) &&
            !json_array_has(json_object_get(etcd_value(entry), "segments"), segment))
            return 0;
        if (segments_take(shared->history, id, segment, contents, err) < 0)
            return -1;
    }
    return missing ? 1 : -1;
}

static int keeps_changing(const char *id, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "the history of sandbox %s keeps changing; try again",
                     id);
}

static int fetch(struct history_share *share, const char *id, struct error *err)
{
    for (int try = 0; try < WRITE_TRIES; try++) {
        int done = fetch_missing((struct shared_history *)share, id, err);

        if (done != 0)
            return MIN(done, 0);
    }
    return keeps_changing(id, err);
}

static int drop(struct history_share *share, const char *id, struct error *err)
{
    struct shared_history *shared = (struct shared_history *)share;
    g_autofree char *key = g_strconcat(HEADS, id, NULL);

    if (shared->closing)
        return error_set(err, ERROR_CANCELLED, "the daemon is stopping");

    AUTO_JSON *entry = get_head(shared, id, err);
    if (!entry || (etcd_value(entry) && etcd_delete(shared->cluster->etcd, key, err) < 0))
        return -1;
    delete_segments(shared->cluster, json_object_get(etcd_value(entry), "segments"));
    return 0;
}

/*
 * Returns 1 if another node has taken or removed the sandbox, as it does while this one is lost.
 * The numbers of this node's unpublished steps then belong to that node's steps.
 */
static int is_taken(struct shared_history *shared, const char *id, const json_t *head,
                    struct error *err)
{
    AUTO(cluster_record_clear) struct cluster_record record = { 0 };
    const json_t *summary = json_object_get(head, "summary");
    int found = records_get(shared->cluster, id, &record, err);
    const char *node = found > 0                           ? record.sandbox.node
                       : json_get_int(summary, "ended_ms") ? json_get_text(summary, "node")
                                                           : NULL;

    if (found < 0 || !node || strcmp(node, shared->cluster->node) == 0)
        return MIN(found, 0);
    if (found || g_strcmp0(json_get_text(summary, "reason"), RETENTION_END_UNKNOWN) != 0)
        return 1;

    /* Another node has closed the history for want of the end, which this one may have. */
    int has_end = segments_has_unshared_end(shared->history, id, err);
    return has_end < 0 ? -1 : !has_end;
}

/* Does what take_head does, after it has dropped the steps that this node may not publish. */
static json_t *take_head_to_publish(struct shared_history *shared, const char *id,
                                    struct error *err)
{
    AUTO_JSON *entry = take_head(shared, id, err);
    int is_foreign = entry ? is_taken(shared, id, etcd_value(entry), err) : -1;

    if (is_foreign == 0)
        return TAKE(entry);
    return is_foreign < 0 || segments_drop_unshared(shared->history, id, err) < 0
               ? NULL
               : take_head(shared, id, err);
}

/* Returns 1 when done, and 0 if another node has written the head meanwhile. */
static int try_publishing(struct shared_history *shared, const char *id, struct error *err)
{
    struct cluster *cluster = shared->cluster;
    AUTO(publication_clear) struct publication next = { 0 };
    AUTO_JSON *entry = take_head_to_publish(shared, id, err);

    if (!entry ||
        (etcd_value(entry) ? fetch(&shared->share, id, err)
                           : segments_forget_head(shared->history, id, err)) < 0 ||
        segments_prepare(shared->history, id, &next, err) < 0 ||
        (next.segment && upload(cluster, next.segment, next.contents, err) < 0))
        return -1;
    if (!next.head)
        return 1;

    g_autofree char *key = g_strconcat(HEADS, id, NULL);
    AUTO_JSON *txn = etcd_begin();
    etcd_if_revision(cluster->etcd, txn, key, json_get_int(entry, "revision"));
    etcd_then_put(cluster->etcd, txn, key, next.head, 0);

    int done = etcd_commit(cluster->etcd, txn, err);
    if (done <= 0)
        return done;
    delete_segments(cluster, next.obsolete);
    return segments_confirm(shared->history, id, next.head, err) < 0 ? -1 : 1;
}

struct round {
    struct shared_history *shared;
    const json_t *ids;
};

static int publish_one(int index, void *data, struct error *err)
{
    const struct round *round = data;
    const char *id = json_string_value(json_array_get(round->ids, (size_t)index));

    for (int try = 0; try < WRITE_TRIES; try++) {
        int done = try_publishing(round->shared, id, err);

        if (done != 0)
            return MIN(done, 0);
    }
    return keeps_changing(id, err);
}

struct gathering {
    struct cluster *cluster;
    const json_t *question;
    int sockets[2]; /* closing the first calls off the calls, which watch the second */
    struct error *err;
};

static void *ask_nodes(void *data)
{
    const struct gathering *gathering = data;
    json_t *replies = cluster_broadcast(gathering->cluster, PEER_ROUTES "history",
                                        gathering->question, gathering->sockets[1], gathering->err);

    shutdown(gathering->sockets[1], SHUT_WR);
    return replies;
}

static int gather(struct history_share *share, const char *reference, struct error *err)
{
    AUTO_JSON *question = json_pack("{s:o}", "sandbox", json_text(reference));
    struct gathering gathering = { ((struct shared_history *)share)->cluster, question,
                                   .err = err };
    struct error ignored;
    const char *node;
    json_t *reply;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gathering.sockets) < 0)
        return error_sys(err, errno, "create a socket pair");

    GThread *asker = g_thread_try_new("worker", ask_nodes, &gathering, NULL);
    if (asker)
        wait_fd(wait_for_ms(SHARED_HISTORY_GATHER_MS), gathering.sockets[0], POLLIN, &ignored);
    else
        error_set(err, ERROR_LIMIT, "no thread could be started to ask the other nodes");
    closep(&gathering.sockets[0]);

    AUTO_JSON *replies = asker ? g_thread_join(asker) : NULL;
    closep(&gathering.sockets[1]);
    json_object_foreach (replies, node, reply)
        if (json_is_null(reply))
            return error_set(err, ERROR_UNAVAILABLE, "node %s has not shared its latest steps",
                             node);
    return replies ? 0 : -1;
}

/*
 * A node that has been away first takes back the sandboxes that were lost with it, and has the
 * others publish, so that is_taken sees what they have just removed.
 */
static int rejoin(struct shared_history *shared, bool has_work, struct error *err)
{
    struct ownership_ops *ownership = &shared->cluster->ownership_ops;
    int64_t lease = membership_lease(shared->cluster);
    struct error ignored;

    if (ownership->check(ownership, err) < 0)
        return has_work ? -1 : 0;
    if (has_work && lease != shared->lease)
        gather(&shared->share, NULL, &ignored);
    shared->lease = lease;
    return 0;
}

static void run_round(struct shared_history *shared, bool urgent)
{
    struct error err;

    g_mutex_lock(&shared->lock);
    shared->rounds_begun++;
    g_mutex_unlock(&shared->lock);

    /* What is stored can be published, even if the rest must wait for room on the disk. */
    history_flush(shared->history, &err);

    AUTO_JSON *ids = segments_list_unshared(shared->history, urgent, &err);
    int count = (int)json_array_size(ids);
    bool failed = !ids || rejoin(shared, count > 0, &err) < 0 ||
                  (count > 0 && s3_in_parallel(count, S3_SMALL_CALLS, publish_one,
                                               &(struct round){ shared, ids }, &err) < 0);

    LOCKED(&shared->lock);
    if (failed && !shared->has_failed)
        log_warn("share the history: %s", err.message);
    if (failed)
        shared->failure = err;
    shared->has_failed = failed;
    shared->rounds_ended++;
    g_cond_broadcast(&shared->changed);
}

void *shared_history_run(void *data)
{
    struct cluster *cluster = data;
    struct shared_history *shared = cluster->shared_history;
    int64_t next_ms = clock_monotonic_ms() + PERIOD_MS;
    struct error ignored;
    eventfd_t count;

    /*
     * A round takes all after a failure or an absence. After a failure, the last round is left to
     * the next daemon.
     */
    for (bool ending = !shared->history->database; !ending;) {
        wait_fd(wait_for_ms(shared->has_failed ? PERIOD_MS : URGENT_MS), shared->wake, POLLIN,
                &ignored);
        eventfd_read(shared->wake, &count);
        ending = shared->closing;

        bool all = ending || shared->has_failed || cluster->draining ||
                   shared->lease != membership_lease(cluster) || clock_monotonic_ms() >= next_ms;
        if (!ending || !shared->has_failed)
            run_round(shared, !all);
        if (all)
            next_ms = clock_monotonic_ms() + PERIOD_MS;
    }

    LOCKED(&shared->lock);
    shared->rounds_ended = INT64_MAX;
    g_cond_broadcast(&shared->changed);
    return NULL;
}

void shared_history_finish(struct shared_history *shared)
{
    shared->closing = true;
    eventfd_write(shared->wake, 1);
}

int shared_history_publish(struct cluster *cluster, const char *reference, int64_t timeout_ms,
                           struct error *err)
{
    struct shared_history *shared = cluster->shared_history;
    int64_t until_us = g_get_monotonic_time() + timeout_ms * 1000;
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox =
        reference ? sandbox_table_find(cluster->supervisor->sandboxes, reference, err) : NULL;

    if (sandbox)
        recording_catch_up(sandbox);
    if (history_require(shared->history, err) < 0 || history_flush(shared->history, err) < 0 ||
        (sandbox && segments_hurry(shared->history, sandbox->record.id, err) < 0))
        return -1;

    LOCKED(&shared->lock);
    int64_t wanted = shared->rounds_begun + 1;
    eventfd_write(shared->wake, 1);
    while (shared->rounds_ended < wanted)
        if (!g_cond_wait_until(&shared->changed, &shared->lock, until_us))
            return error_set(err, ERROR_TIMEOUT, "node %s is slow to share its history",
                             cluster->node);
    if (shared->has_failed)
        return error_set(err, ERROR_UNAVAILABLE, "node %s cannot share its history: %s",
                         cluster->node, shared->failure.message);
    return 0;
}

void shared_history_hand_over(struct cluster *cluster, const char *id)
{
    struct error err;

    if (shared_history_publish(cluster, id, HAND_OVER_MS, &err) < 0)
        log_warn("%s", err.message);
}

static json_t *list_names(struct cluster *cluster, struct error *err)
{
    AUTO_JSON *heads = etcd_values(cluster->etcd, HEADS, err);
    json_t *names = heads ? json_object() : NULL;
    json_t *segment;
    size_t j;

    for (size_t i = 0; i < json_array_size(heads); i++)
        json_array_foreach (json_object_get(json_array_get(heads, i), "segments"), j, segment)
            json_object_set_new(names, json_get_text(segment, "name"), json_true());
    return names;
}

int shared_history_sweep(struct cluster *cluster, bool dry_run, uint64_t *bytes, struct error *err)
{
    g_autofree char *recent = g_strdup_printf("%0*lx", TIME_DIGITS, clock_wall_ms() - SWEEP_AGE_MS);
    AUTO_JSON *listed = list_names(cluster, err);
    g_autofree char *cursor = NULL;

    do {
        g_autoptr(GArray) page = listed ? s3_list(cluster->s3, FOLDER, &cursor, err) : NULL;

        if (!page)
            return -1;
        for (guint i = 0; i < page->len; i++) {
            const struct s3_entry *entry = &g_array_index(page, struct s3_entry, i);
            g_autofree char *path = g_strconcat(FOLDER "/", entry->name, NULL);

            if (!digest_is_valid(entry->name) || strcmp(entry->name, recent) > 0 ||
                json_object_get(listed, entry->name))
                continue;
            if (!dry_run && s3_delete(cluster->s3, path, NULL, NULL, err) < 0)
                return -1;
            *bytes += entry->size;
        }
    } while (cursor);
    return 0;
}

struct shared_history *shared_history_new(struct cluster *cluster, struct error *err)
{
    int wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (wake < 0) {
        error_sys(err, errno, "create an eventfd");
        return NULL;
    }

    struct shared_history *shared = g_new0(struct shared_history, 1);
    shared->share = (struct history_share){ gather, refresh, fetch, drop };
    shared->cluster = cluster;
    shared->history = cluster->artifacts->history;
    shared->wake = wake;
    if (shared->history->database)
        shared->history->share = &shared->share;
    return shared;
}

void shared_history_free(struct shared_history *shared)
{
    shared->history->share = NULL;
    closep(&shared->wake);
    g_mutex_clear(&shared->refreshing);
    g_mutex_clear(&shared->lock);
    g_cond_clear(&shared->changed);
    g_free(shared);
}
