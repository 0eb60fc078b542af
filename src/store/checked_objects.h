/*
 * The objects that this daemon has written, or has read and found whole. A new snapshot shares them
 * without reading them again, for as long as their pack keeps its identity. This table does not say
 * whether an object is still in the store: only the pack index does. Any thread may call.
 */
#pragma once

#include "store/file_identity.h"
#include "store/pack.h"

struct checked_objects;

/* A medium can decay unseen, and a pause ends the only other copy. So knowledge has an age limit.
 */
enum { CHECKED_OBJECTS_MAX_AGE_MS = 60 * 60 * 1000 };

struct checked_objects *checked_objects_new(int64_t max_age_ms);
void checked_objects_free(struct checked_objects *checked);

/* After a read, `identity` is the one that the pack had before that read. */
void checked_objects_add(struct checked_objects *checked, const char *pack,
                         const struct file_identity *identity, const struct pack_entry *entry);

bool checked_objects_has(struct checked_objects *checked, const char *pack,
                         const struct file_identity *identity, const struct pack_entry *entry);

/*
 * These enclose the punching of holes in a pack's unused space, which changes the pack's identity
 * but none of its objects. Each gets the identity at that moment.
 */
void checked_objects_begin_trim(struct checked_objects *checked, const char *pack,
                                const struct file_identity *identity);
void checked_objects_end_trim(struct checked_objects *checked, const char *pack,
                              const struct file_identity *identity);

/* For a pack that has been removed, or in which damage has been found. */
void checked_objects_forget(struct checked_objects *checked, const char *pack);
