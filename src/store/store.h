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
#include "store/remote.h"

#include <stdatomic.h>

enum { STORE_OBJECT_MAX_BYTES = 256 * 1024 * 1024 };

struct store {
    const struct home *home;
    const struct config *config;
    struct reservations *reservations;
    uint8_t key[BLAKE3_KEY_LEN];      /* for manifests: the host key, or the cluster's key */
    uint8_t host_key[BLAKE3_KEY_LEN]; /* still accepted, for manifests from before the cluster */
    struct store_remote *remote;      /* NULL outside a cluster */
    /*
     * The store lock. A thread that adds a reference to stored data or follows one holds the lock
     * shared (STORE_LOCKED). Garbage collection holds it exclusively.
     */
    GRWLock users;

    atomic_bool has_garbage;       /* a collection is due */
    atomic_bool has_linked_layers; /* the last collection kept layers that only a VM uses */

    GMutex lock; /* guards the fields below */
    GHashTable *checked;
    int64_t used_bytes; /* -1 until measured */
};

struct store *store_lock_shared(struct store *store);
void store_unlock_shared(struct store *store);
DEFINE_CLEANUP(struct store *, store_unlock_shared)

#define STORE_LOCKED(locked)                 \
    G_GNUC_UNUSED AUTO(store_unlock_sharedp) \
    struct store *G_PASTE(store_lock_, __LINE__) = store_lock_shared(locked)

/* Call after a VM has ended, which may have been the last user of a stored layer. */
void store_note_vm_ended(struct store *store);

/* Borrows `home` and `config`. Creates the host key if there is none. */
struct store *store_open(const struct home *home, const struct config *config, struct error *err);
void store_close(struct store *store);

/* Counts `bytes` more as stored. Fails with ERROR_LIMIT if they would pass max_size or min_free. */
int store_reserve(struct store *store, uint64_t bytes, struct error *err);

/* Checks `bytes` against min_free alone, for data that does not stay in the store. */
int store_check_free(struct store *store, uint64_t bytes, struct error *err);

/* Makes the next store_reserve measure the store again. */
void store_recount(struct store *store);

/* Blocks until all that was written to the store is on disk. */
int store_sync(struct store *store, struct error *err);

/*
 * Atomically writes the file `name` in `dir`, one of the store's folders, unless the file already
 * contains `data`. Adds the bytes written to `*added`.
 */
int store_write(struct store *store, int dir, const char *name, const void *data, size_t size,
                uint64_t *added, struct error *err);

/* Stores an object, replacing a damaged copy. Adds the bytes written to `*added`. */
int store_put(struct store *store, const void *data, size_t size, struct digest *digest,
              uint64_t *added, struct error *err);

/*
 * These read and check an object: store_read if its size is known, and store_get if not. In a
 * cluster, they fetch an object that is missing or damaged.
 */
int store_read(struct store *store, const char *digest, void *data, size_t size, struct error *err);
GBytes *store_get(struct store *store, const char *digest, struct error *err);

/* As store_get, but never fetches from the cluster. */
GBytes *store_get_cached(struct store *store, const char *digest, struct error *err);

/* The folder for this kind of file, both in the home and in a cluster's bucket. */
const char *store_folder_name(enum stored_kind kind);

/* Notes the use of a manifest or a kernel, and fetches it if only the cluster has it. */
int store_need(struct store *store, enum stored_kind kind, const char *digest, struct error *err);

/*
 * Call after a failed read. If `err` reports damage, fetches the cluster's copy. Returns true if
 * the read is worth retrying.
 */
bool store_repair(struct store *store, enum stored_kind kind, const char *digest,
                  struct error *err);

/* Uploads a manifest and its parts to the cluster, if any. The caller holds the store lock. */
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
