/*
 * The content-addressed store behind snapshots: small objects, disk layers, and the images that
 * they stand on. Nothing comes out of it unchecked. Any thread may call.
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
    uint8_t key[BLAKE3_KEY_LEN];      /* for manifests: the host's, or the cluster's */
    uint8_t host_key[BLAKE3_KEY_LEN]; /* which still opens those from before the cluster */
    struct store_remote *remote;      /* NULL on a host of its own */
    /* Held for reading by whoever adds or takes up a reference, and for writing by collection. */
    GRWLock users;

    atomic_bool has_garbage;       /* so a collection is due */
    atomic_bool has_pinned_layers; /* the last collection kept layers that only a VM uses */

    GMutex lock; /* for all below */
    GHashTable *checked;
    int64_t used_bytes; /* -1 until it is needed */
};

struct store *store_lock_shared(struct store *store);
void store_unlock_shared(struct store *store);
DEFINE_CLEANUP(struct store *, store_unlock_shared)

#define STORE_LOCKED(held)                   \
    G_GNUC_UNUSED AUTO(store_unlock_sharedp) \
    struct store *G_PASTE(held_, __LINE__) = store_lock_shared(held)

/* Call after a VM has ended, which may have been the last user of a stored layer. */
void store_note_vm_ended(struct store *store);

/* Makes the host key if there is none. */
struct store *store_open(const struct home *home, const struct config *config, struct error *err);
void store_close(struct store *store);

/* Fails, with the numbers, if `bytes` more would pass max_size or min_free. */
int store_reserve(struct store *store, uint64_t bytes, struct error *err);

/* The same for min_free alone, for what is not kept. */
int store_check_free(struct store *store, uint64_t bytes, struct error *err);

/* Has the next store_reserve measure the store anew. */
void store_recount(struct store *store);

/* Puts all that was written on disk. */
int store_sync(struct store *store, struct error *err);

/* Makes `name` in one of the store's folders hold `data`, whole or not at all. */
int store_write(struct store *store, int dir, const char *name, const void *data, size_t size,
                uint64_t *added, struct error *err);

/* Adds to `*added` what was not there yet. A damaged copy is replaced. */
int store_put(struct store *store, const void *data, size_t size, struct digest *digest,
              uint64_t *added, struct error *err);

/* For an object whose size is known, and for one whose size is not. */
int store_read(struct store *store, const char *digest, void *data, size_t size, struct error *err);
GBytes *store_get(struct store *store, const char *digest, struct error *err);

/* The same, but never from the cluster. */
GBytes *store_get_cached(struct store *store, const char *digest, struct error *err);

/* Its folder in the home, and in a cluster's bucket. */
const char *store_folder_name(enum stored_kind kind);

/* Notes the use of a manifest or a kernel, and fetches it if only the cluster has it. */
int store_need(struct store *store, enum stored_kind kind, const char *digest, struct error *err);

/* After a failure: if that was damage, fetches the cluster's copy. True if it is worth a retry. */
bool store_repair(struct store *store, enum stored_kind kind, const char *digest,
                  struct error *err);

/* Gives the cluster, if there is one, a manifest and all that it names. Hold the store. */
int store_publish(struct store *store, const char *manifest, struct error *err);

/* A copy of a digest's text. NULL gives an empty digest, which stands for none. */
struct digest digest_from_text(const char *text);

/* The other way: NULL for an empty digest. */
const char *digest_text_or_null(const struct digest *digest);

/* A set of strings that g_free frees. */
GHashTable *digest_set_new(void);

/* The disk space below `dir`. A file with several names counts once; `seen` may span calls. */
uint64_t store_measure(int dir, GHashTable *seen);
