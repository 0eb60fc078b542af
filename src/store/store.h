/*
 * The content-addressed store behind snapshots: small objects, disk layers, and the images that
 * they stand on. Nothing comes out of it unchecked. Any thread may call.
 */
#pragma once

#include "base/digest.h"
#include "base/scope.h"
#include "store/config.h"
#include "store/headroom.h"
#include "store/home.h"

enum { STORE_OBJECT_MAX_BYTES = 256 * 1024 * 1024 };

struct store {
    const struct home *home;
    const struct config *config;
    struct headroom *headroom;
    uint8_t key[BLAKE3_KEY_LEN];
    /* Held for reading by whoever adds or takes up a reference, and for writing by collection. */
    GRWLock users;

    GMutex lock; /* for all below */
    GHashTable *checked;
    int64_t used_bytes; /* -1 until it is needed */
};

#define STORE_HELD(store)                                                   \
    G_GNUC_UNUSED g_autoptr(GRWLockReaderLocker) G_PASTE(held_, __LINE__) = \
        g_rw_lock_reader_locker_new(&(store)->users)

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

/* The disk space below `dir`. A file with several names counts once; `seen` may span calls. */
uint64_t store_measure(int dir, GHashTable *seen);
