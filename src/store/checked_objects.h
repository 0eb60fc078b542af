/*
 * The objects that this daemon has written, or has read and found whole. A new snapshot shares them
 * without reading them again, for as long as their pack keeps its identity. This table does not say
 * whether an object is still in the store: only the pack index does. Any thread may call.
 */
#pragma once

#include "store/file_identity.h"
#include "store/pack.h"

struct checked_objects;

struct checked_objects *checked_objects_new(void);
void checked_objects_free(struct checked_objects *checked);

/* After a read, `identity` is the one that the pack had before that read. */
void checked_objects_add(struct checked_objects *checked, const char *pack,
                         const struct file_identity *identity, const struct pack_entry *entry);

bool checked_objects_has(struct checked_objects *checked, const char *pack,
                         const struct file_identity *identity, const struct pack_entry *entry);

/* Carries a pack's objects over a change that the store has made itself, to unused space only. */
void checked_objects_carry(struct checked_objects *checked, const char *pack,
                           const struct file_identity *before, const struct file_identity *after);

/* For a pack that has been removed, or in which damage has been found. */
void checked_objects_forget(struct checked_objects *checked, const char *pack);
