/*
 * Holds keep a collection away from what a thread is reading from the bucket or writing to it.
 * A hold is a key in etcd, under the node's lease, that names roots such as "manifests/DIGEST".
 * A writer also names "pins/ID", an object that lists the chunks which it counts on.
 *
 * A collection deletes in batches. It announces each, and only then reads the holds. So a hold is
 * either seen by a batch, or sees that batch and waits for its end.
 */
#pragma once

#include "cluster/context.h"

#define PINS "holds/"
#define PIN_LISTS "pins"
#define SWEEP "sweep/"
#define SWEEP_BATCH SWEEP "batch" /* there during a batch */
#define SWEEP_COUNT SWEEP "count" /* changes with each */

enum { PIN_DIGITS = 16 };

/* What this node has seen in the bucket since the last batch, and need not ask about again. */
struct existence_cache *existence_cache_new(void);
void existence_cache_free(struct existence_cache *existence_cache);

/* These nest. The calling thread's hold, if it came to take one, ends with the outermost. */
struct cluster *pin_enter(struct cluster *cluster);
void pin_leave(struct cluster *cluster);
DEFINE_CLEANUP(struct cluster *, pin_leave)

#define PIN_SCOPE(held)            \
    G_GNUC_UNUSED AUTO(pin_leavep) \
    struct cluster *G_PASTE(holding_, __LINE__) = pin_enter(held)

/* Adds a root to what the hold will name. Costs nothing until pin_take. */
void pin_note(enum stored_kind kind, const char *digest);

/* On return, the roots are safe, and so are the objects in `pinned`, a set that may be NULL. */
int pin_take(struct cluster *cluster, GHashTable *pinned, struct error *err);

/* Lets a transaction succeed only if the hold, if there is one, has lasted. */
void pin_guard(const struct cluster *cluster, json_t *txn);

/* For digests that the hold covers. */
bool pin_has_seen(struct cluster *cluster, const char *digest);
void pin_saw(struct cluster *cluster, const char *digest);
