/*
 * Pins keep garbage collection away from what a thread is reading from the bucket or writing to it.
 * A pin is a key in etcd, under the node's lease, that names roots such as "manifests/DIGEST". A
 * writer's pin also names each pack that the writer shares or uploads.
 * A collection deletes in batches. It announces each batch, and only then reads the pins. So either
 * the batch sees a pin, or the pinning thread sees the batch. That thread waits for the batch's end
 * only if the batch may delete something that the pin names.
 */
#pragma once

#include "cluster/context.h"

#define PINS "holds/"
#define SWEEP "sweep/"
#define SWEEP_BATCH SWEEP "batch" /* during a batch: {digests}, a set of PIN_DIGITS each */
#define SWEEP_COUNT SWEEP "count" /* changes with each batch */

enum { PIN_DIGITS = 16 };

/* What this node has seen in the bucket since the last batch, and need not ask about again. */
struct existence_cache *existence_cache_new(void);
void existence_cache_free(struct existence_cache *cache);

/* Scopes nest. The calling thread's pin, if it has taken one, ends with the outermost scope. */
struct cluster *pin_enter(struct cluster *cluster);
void pin_leave(struct cluster *cluster);
DEFINE_CLEANUP(struct cluster *, pin_leave)

#define PIN_SCOPE(cluster)         \
    G_GNUC_UNUSED AUTO(pin_leavep) \
    struct cluster *G_PASTE(pin_scope_, __LINE__) = pin_enter(cluster)

/* These add a root to the calling thread's pin, and cost nothing until pin_take. */
void pin_note(enum stored_kind kind, const char *digest);
void pin_note_pack(const char *key);

/* Writes the pin to etcd, and may wait for a batch. After success the roots are safe. */
int pin_take(struct cluster *cluster, struct error *err);

/*
 * These borrow from the calling thread's pin: an array of its manifests' ids, with the one noted
 * last at the end, and an object in which the thread keeps their pack maps by id.
 */
const json_t *pin_manifests(void);
json_t *pin_maps(void);

/* Makes a transaction fail if the calling thread has taken a pin and that pin has expired. */
void pin_guard(const struct cluster *cluster, json_t *txn);

/* These read and fill the existence cache. Use them only for digests that the pin covers. */
bool pin_has_seen(struct cluster *cluster, const char *digest);
void pin_saw(struct cluster *cluster, const char *digest);
