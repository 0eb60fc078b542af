/*
 * One layer, read once. Its entries are kept in memory, and the bytes of its files one after the
 * other in a nameless file, so no name or mode from an image ever reaches the host's filesystem.
 */
#pragma once

#include "image/oci/budget.h"
#include "image/oci/checksum.h"

struct attribute {
    char *name;
    GBytes *value;
};

/* What the names of one file share. Counted by g_rc_box. */
struct inode {
    mode_t mode;
    uint32_t uid;
    uint32_t gid;
    uint32_t mtime;
    dev_t device;
    int spool;
    uint64_t offset;
    uint64_t size;
    char *link;
    GArray *attributes; /* by name; may be NULL */
    bool linked;        /* it has had a second name */
    char *written_as;   /* for whoever writes the tree out */
};

struct inode *inode_new(mode_t mode);
void inode_unref(struct inode *inode);

struct layer_entry {
    char *path;          /* as from tar_clean_path */
    struct inode *inode; /* or, for a hard link: */
    char *target;
};

struct layer {
    int spool;
    GArray *entries;
    uint64_t bytes;
    unsigned lost_attributes; /* of kinds that an image cannot hold */
};
#define LAYER_NONE ((struct layer){ .spool = -1 })

int layer_read(const struct blob *blob, struct budget *budget, struct layer *out,
               struct error *err);

/* The spool must outlast each tree that has the layer's files. */
void layer_clear(struct layer *layer);
