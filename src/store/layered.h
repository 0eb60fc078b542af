/*
 * A layered image is an EROFS filesystem in several files, all of which lie among the store's
 * images. Its *head* has the tree's metadata. Each *layer file* has the contents of one layer of a
 * container image, and is shared by all images that have that layer.
 *
 * The guest's device is the head, followed by the *extents*: the parts of the layer files that the
 * tree uses. So a guest cannot read a file that a later layer has deleted. docs/snapshots.md gives
 * the format.
 */
#pragma once

#include "proto/frame.h"
#include "store/store.h"

enum {
    LAYERED_BLOCK_BYTES = 4096,
    LAYERED_MAX_LAYERS = 500,
    LAYERED_MAX_EXTENTS = 2048, /* Each is a mapping in the VMM, which takes time to make. */
};

/* The offset and the size are whole blocks. */
struct layered_extent {
    uint32_t layer;
    uint64_t offset;
    uint64_t size;
};

struct layered_table {
    GArray *layers;  /* of struct digest, lowest first; NULL for an image that is one squashfs */
    GArray *extents; /* of struct layered_extent, in the device's order */
    char *cwd;       /* a folder that the tree has beyond those of its layers, or empty */
};

struct layered_table layered_table_new(const char *cwd);
void layered_table_clear(struct layered_table *table);

/* Returns the start of a head, in whole blocks. EROFS's superblock is left as zeros. */
struct writer layered_table_encode(const struct layered_table *table);

/* Reads the table of an image's file, which may be hostile. Leaves `out` empty for any other file.
 */
int layered_table_read(int fd, struct layered_table *out, struct error *err);

static inline const char *layered_table_layer(const struct layered_table *table, guint index)
{
    return g_array_index(table->layers, struct digest, index).hex;
}

static inline guint layered_table_count(const struct layered_table *table)
{
    return table->layers ? table->layers->len : 0;
}

/* All files of an image, open for reading. Reference-counted. */
struct image_files {
    int head; /* or the whole of an image that is not layered */
    uint64_t head_bytes;
    struct layered_table table;
    int *layers;
    uint64_t device_bytes; /* 0 for an image that is not layered */
    uint64_t stored_bytes;
};

/* Pins, checks and opens each file, as disks_open does. */
struct image_files *image_files_open(struct store *store, const char *digest, bool rehash,
                                     struct error *err);
struct image_files *image_files_ref(struct image_files *files);
void image_files_unref(struct image_files *files);
DEFINE_CLEANUP(struct image_files *, image_files_unref)
