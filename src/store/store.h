/*
 * The content-addressed store behind snapshots: small objects, disk layers, and the images under
 * those layers. All that is read from the store is checked first. Any thread may call.
 */
#pragma once

#include "base/digest.h"
#include "base/scope.h"
#include "config/config.h"
#include "config/home.h"
#include "resources/reservations.h"
#include "store/checked_objects.h"
#include "store/layer_sources.h"
#include "store/pack_index.h"
#include "store/pin_table.h"
#include "store/remote.h"

#include <stdatomic.h>

struct store {
    const struct home *home;
    const struct config *config;
    struct reservations *reservations;
    uint8_t key[BLAKE3_KEY_LEN];      /* for manifests: the host key, or the cluster's key */
    uint8_t host_key[BLAKE3_KEY_LEN]; /* still accepted, for manifests from before the cluster */
    struct store_remote *remote;      /* NULL outside a cluster */
    struct pack_index *index;
    struct pin_table *pins;
    struct checked_objects *checked_objects;
    struct layer_sources *layer_sources;

    /*
     * Collects garbage now, under any sandbox's locks. `drop_copies` also frees what is only a copy
     * of the cluster's data. NULL until a collector starts.
     */
    void (*_Atomic make_room)(void *data, bool drop_copies);
    void *make_room_data;

    atomic_bool has_garbage; /* a collection is due */
    atomic_bool is_collecting;
    atomic_bool has_linked_layers; /* the last collection kept layers that only a VM uses */

    GMutex lock;         /* guards `checked` */
    GHashTable *checked; /* from the path of a whole image or layer to its struct file_identity */
    GMutex counting;     /* guards `used_bytes` */
    int64_t used_bytes;  /* the last measurement plus all reservations since, or -1 */
};

struct store *store_scope_enter(struct store *store);
void store_scope_leave(struct store *store);
DEFINE_CLEANUP(struct store *, store_scope_leave)

/*
 * Opens a store scope, which a thread needs while it adds a reference to stored data or follows
 * one. What the thread reads or writes stays pinned until its outermost scope ends. A scope
 * excludes no other thread, and never waits.
 */
#define STORE_SCOPE(opened)                \
    G_GNUC_UNUSED AUTO(store_scope_leavep) \
    struct store *G_PASTE(store_scope_, __LINE__) = store_scope_enter(opened)

/* The pins of the calling thread's scope, or NULL outside a scope. */
struct pin_set *store_scope_pins(void);

/* Pins a file for the calling thread's scope, if it has one. Pin first, and then open the file. */
void store_pin(const char *digest);

/* Call after a VM has ended, which may have been the last user of a stored layer. */
void store_note_vm_ended(struct store *store);

/* Borrows `home` and `config`. Creates the host key if there is none. See recover.h. */
struct store *store_open(const struct home *home, const struct config *config, struct error *err);
void store_close(struct store *store);

/*
 * Counts `bytes` more as stored. Fails with ERROR_LIMIT if they would pass max_size or min_free
 * even after a collection, which it then runs.
 */
int store_reserve(struct store *store, uint64_t bytes, struct error *err);

/* As store_reserve, but checks min_free alone, for data that does not stay in the store. */
int store_check_free(struct store *store, uint64_t bytes, struct error *err);

/* Atomically writes and pins a manifest's file. With `durable`, it is on disk afterwards. */
int store_write_manifest(struct store *store, const char *id, GBytes *file, bool durable,
                         struct error *err);

/* The folder for this kind of file, both in the home and in a cluster's bucket. */
const char *store_folder_name(enum stored_kind kind);

/* Pins a manifest or a kernel, and fetches it if only the cluster has it. */
int store_need(struct store *store, enum stored_kind kind, const char *digest, struct error *err);

/*
 * Call after a failed read. If `err` reports damage, fetches the cluster's copy. Returns true if
 * the read is worth retrying.
 */
bool store_repair(struct store *store, enum stored_kind kind, const char *digest,
                  struct error *err);

/* Uploads a manifest and its parts to the cluster, if any. The caller has a store scope. */
int store_publish(struct store *store, const char *manifest, struct error *err);

/* Copies a digest's text. NULL gives an empty digest, which stands for none. */
struct digest digest_from_text(const char *text);

/* Returns a digest's text, or NULL for an empty digest. */
const char *digest_text_or_null(const struct digest *digest);

/* Returns an empty set of strings, which frees its members with g_free. */
GHashTable *digest_set_new(void);

/*
 * Returns the disk space used below `dir`. Given a set `seen`, which may span several calls, a file
 * with several hard links counts once.
 */
uint64_t store_measure(int dir, GHashTable *seen);
