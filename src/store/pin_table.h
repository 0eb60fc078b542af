/*
 * Pins keep collection away from what a thread is reading or writing, so that neither waits for the
 * other. A pin names one digest, and lasts until its set is released. Any thread may call.
 */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <glib.h>
#include <stdatomic.h>
#include <stdbool.h>

struct pin_table;
struct pin_set;
struct pin_watch;

/* Borrows `due`, which is set whenever a digest that a collection had to spare loses its pins. */
struct pin_table *pin_table_new(atomic_bool *due);
void pin_table_free(struct pin_table *table);

struct pin_set *pin_set_new(struct pin_table *table);
void pin_set_release(struct pin_set *set);

/*
 * Pins a digest. Pin first and look for the data afterwards. Returns false if the digest is
 * condemned, and then the caller must treat the store's copy as missing.
 */
bool pin_set_add(struct pin_set *set, const char *digest);

/*
 * A watch spares each digest that has a pin at any moment of the watch's life. A collection begins
 * its watch before it reads the catalog. So it also spares what a thread names in the catalog, and
 * unpins, after that read.
 */
struct pin_watch *pin_watch_begin(struct pin_table *table);
void pin_watch_end(struct pin_watch *watch);
DEFINE_CLEANUP(struct pin_watch *, pin_watch_end)

bool pin_watch_spares(struct pin_watch *watch, const char *digest);

/* Removes the file or folder `digest` from `dir`, unless it is spared. Returns 1 if it is gone. */
int pin_watch_remove(struct pin_watch *watch, int dir, const char *digest, struct error *err);

/*
 * For a removal that is too slow to be one step. pin_watch_condemn returns false if the digest is
 * spared. Otherwise the digest is condemned until pin_watch_settle, which follows the removal.
 */
bool pin_watch_condemn(struct pin_watch *watch, const char *digest);
void pin_watch_settle(struct pin_watch *watch);
