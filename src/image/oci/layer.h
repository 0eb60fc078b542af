/*
 * Reads one layer of a container image. The entries are kept in memory, and the files' contents are
 * written to one file, each at a multiple of the block size. So no name or mode from an image ever
 * reaches the host's filesystem.
 */
#pragma once

#include "image/oci/budget.h"
#include "image/oci/checksum.h"

struct attribute {
    char *name;
    GBytes *value;
};

bool attribute_can_be_stored(const char *name, size_t size);

/* The data that all hard links to a file share. Reference-counted with g_rc_box. */
struct inode {
    mode_t mode;
    uint32_t uid;
    uint32_t gid;
    uint32_t mtime;
    dev_t device;
    const struct layer *layer; /* Whose file has the contents. */
    uint64_t offset;
    uint64_t size;
    uint64_t stamp; /* Equal only in equal files, or 0; see proto/folder.h. */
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
    int fd;
    GArray *entries;
    uint64_t bytes; /* Where the contents end. They begin at the second block. */
    /*
     * A literal layer, as a volume has, may use any name. In it, a character device 0:0 removes
     * whatever has its path.
     */
    bool literal;
    unsigned lost_attributes; /* The number of attributes and ACLs that an image does not keep. */
};
#define LAYER_NONE ((struct layer){ .fd = -1 })

/* Makes an empty layer, and takes ownership of `fd`. A layer must not move once it has entries. */
void layer_init(struct layer *layer, int fd);

/* Returns a new, zeroed entry, which is valid until the next is added. */
struct layer_entry *layer_add_entry(struct layer *layer);

/* Takes ownership of `name` and `value`. */
void inode_add_attribute(struct inode *inode, char *name, GBytes *value);

/* Adds an entry that is a copy of `inode`, with its contents. Returns the copy. */
struct inode *layer_add_copy(struct layer *layer, const char *path, const struct inode *inode,
                             struct error *err);

/* Adds an entry to a literal layer that removes `path`. */
void layer_add_whiteout(struct layer *layer, const char *path);

/* Adds the entries of a tar archive to an empty layer. */
int layer_read(const struct blob *blob, struct budget *budget, struct layer *layer,
               struct error *err);

/* Closes the file, so call this only when no tree with the layer's files will be packed. */
void layer_clear(struct layer *layer);
