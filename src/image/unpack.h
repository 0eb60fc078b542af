/*
 * Reads archives, compressed files and kernels. The daemon parses none of them: a jailed process,
 * the unpacker, does, and all that it sends back is checked here. An unpacker serves one request
 * and one thread. Every call blocks, for a bounded time.
 */
#pragma once

#include "base/scope.h"
#include "base/text.h"
#include "image/oci/checksum.h"
#include "image/unpacker/wire.h"
#include "proto/frame.h"

#define UNPACK_MEMORY_BYTES (512 * MIB)
#define UNPACK_KERNEL_MEMORY_BYTES (4 * GIB) /* A kernel or a module is unpacked in memory. */

struct unpacker;

/* A wait for the unpacker ends when `hangup_fd`, which may be -1, is hung up. */
struct unpacker *unpacker_new(uint64_t memory_bytes, int hangup_fd, struct error *err);
void unpacker_free(struct unpacker *unpacker);
DEFINE_CLEANUP(struct unpacker *, unpacker_free)

/*
 * Each begins an input, after any earlier one was read to its end. The unpacker can read the whole
 * of a blob's file. A stream is borrowed, and is read as the unpacker needs it.
 */
int unpack_begin(struct unpacker *unpacker, enum unpack_format format, const struct blob *blob,
                 struct error *err);
int unpack_begin_file(struct unpacker *unpacker, enum unpack_format format, int dir,
                      const char *name, struct error *err);
int unpack_begin_stream(struct unpacker *unpacker, enum unpack_format format, int fd,
                        struct error *err);

/* Returns a new unpacker that has begun `blob`. */
struct unpacker *unpack_open(enum unpack_format format, const struct blob *blob, int hangup_fd,
                             struct error *err);

/* The names and the attributes are as hostile as the archive, and last until the next entry. */
struct unpacked_entry {
    const char *path;
    const char *hard_link; /* Its target, or NULL. */
    const char *link;      /* Is set for a symbolic link alone. */
    mode_t mode;           /* Has a type, unless this is a hard link. */
    int64_t uid;
    int64_t gid;
    int64_t mtime;
    dev_t device;
    uint64_t size;   /* That of the contents. It is 0 but for a file, and for UNPACK_RAW. */
    uint64_t offset; /* Of the contents in an archive that is not compressed. */
    bool is_compressed;
    bool has_acl;
    struct reader attributes; /* A text and bytes for each. */
};

/* Returns 1 with the next entry, or 0 at the end. Passes over what is left of the last entry. */
int unpack_next(struct unpacker *unpacker, struct unpacked_entry *out, struct error *err);

/* Fails unless no further entry follows. */
int unpack_end(struct unpacker *unpacker, struct error *err);

struct unpacked_block {
    const uint8_t *data; /* Lasts until the next call. NULL for a hole. */
    uint64_t size;
};

/* Returns 1 with the next block of the entry, or 0 once the blocks have added up to its size. */
int unpack_read(struct unpacker *unpacker, struct unpacked_block *out, struct error *err);

/* Returns the entry's contents, with a NUL after them, or fails if they are over `max_bytes`. */
GBytes *unpack_read_all(struct unpacker *unpacker, size_t max_bytes, struct error *err);

/* Returns a new table of the GBytes of each part of a kernel or a module, which has UNPACKED_ELF.
 */
GHashTable *unpack_read_parts(struct unpacker *unpacker, size_t max_bytes, struct error *err);

typedef int unpack_sink(void *context, const void *data, size_t size, struct error *err);

/* Returns a new unpacker for gzip that arrives in pieces. */
struct unpacker *unpack_gzip_new(int hangup_fd, struct error *err);

/* Passes all that the piece adds to `sink`. */
int unpack_gzip_feed(struct unpacker *unpacker, const void *data, size_t size, unpack_sink *sink,
                     void *context, struct error *err);

/* Fails unless the pieces were whole gzip members. */
int unpack_gzip_end(struct unpacker *unpacker, struct error *err);
