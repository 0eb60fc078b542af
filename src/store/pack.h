/*
 * A pack is a file of objects, followed by a table that describes them. docs/snapshots.md has the
 * layout. An object's stored form is one zstd frame, or the object itself if zstd does not make it
 * smaller. Its digest is always that of the object itself. Any thread may call.
 */
#pragma once

#include "base/digest.h"
#include "proto/frame.h"

#include <glib.h>

enum { OBJECT_MAX_BYTES = 256 * 1024 * 1024 };

struct pack_entry {
    struct digest digest;
    uint32_t offset;
    uint32_t length; /* of the stored form */
    uint32_t size;   /* of the object */
};

/* Returns an object's stored form, which may borrow `data`. */
GBytes *pack_encode(const void *data, size_t size);

/*
 * Turns entry->length bytes of `stored` into entry->size bytes of `data`, and writes no more than
 * that. The two may be one buffer if the sizes are equal. Returns whether the digest matches.
 */
bool pack_decode(const struct pack_entry *entry, const void *stored, void *data);

/* Write and read one entry of a table. pack_get_entry returns false for a malformed entry. */
void pack_put_entry(struct writer *table, const struct pack_entry *entry);
bool pack_get_entry(struct reader *table, struct pack_entry *entry);

/* Appends the table of `entries`, an array of struct pack_entry, and the pack's footer. */
void pack_put_table(struct writer *out, const GArray *entries);

/* Returns the entries of the pack `fd`. The file is untrusted. */
GArray *pack_read_table(int fd, struct error *err);

/* Gives the filesystem back all of a pack's objects but `kept`, which is sorted by offset. */
int pack_trim(int fd, const GArray *kept, struct error *err);

/* Convert between a valid digest and its BLAKE3_OUT_LEN bytes. */
void digest_to_bytes(const char *hex, uint8_t *bytes);
struct digest digest_from_bytes(const uint8_t *bytes);
