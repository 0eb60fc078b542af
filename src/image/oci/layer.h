/*
 * Reads one layer of a container image. The entries are kept in memory, and the files' contents are
 * concatenated in an unlinked spool file. So no name or mode from an image ever reaches the host's
 * filesystem.
 */
#pragma once

#include "image/oci/budget.h"
#include "image/oci/checksum.h"

struct attribute {
    char *name;
    GBytes *value;
};

/* The data that all hard links to a file share. Reference-counted with g_rc_box. */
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
    GArray *attributes; /* Extended attributes, sorted by name. May be NULL. */
    bool linked;        /* A hard link to this inode has been seen. */
    char *written_as;   /* The path under which the packer first wrote this inode. */
};

struct inode *inode_new(mode_t mode);
void inode_unref(struct inode *inode);

struct layer_entry {
    char *path;          /* As tar_clean_path returns it. */
    struct inode *inode; /* NULL for a hard link. */
    /* The target of a hard link, otherwise NULL. */
    char *target;
};

struct layer {
    int spool;
    GArray *entries;
    uint64_t bytes;
    unsigned lost_attributes; /* The number of attributes and ACLs that squashfs cannot store. */
};
#define LAYER_NONE ((struct layer){ .spool = -1 })

int layer_read(const struct blob *blob, struct budget *budget, struct layer *out,
               struct error *err);

/* Closes the spool, so call this only when no tree with the layer's files will be packed. */
void layer_clear(struct layer *layer);
