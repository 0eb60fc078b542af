/*
 * The contents of a volume or of a host folder are a layered image with literal layers, which never
 * changes. A change is a *draft*: one more layer, which makes a new version out of an old one.
 * Every call blocks, and the caller has a store scope.
 */
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "image/oci/stack.h"

struct draft {
    struct budget budget;
    struct scratch work;
    struct layer layer;   /* The caller adds the entries. */
    struct digest stored; /* The layer's file, once it is in the store. */
    GHashTable *omitted;  /* The stamps of the files that the layer may have without contents. */
};
#define DRAFT_NONE ((struct draft){ .work = SCRATCH_NONE, .layer = LAYER_NONE })

int draft_begin(struct draft *draft, struct store *store, int hangup_fd, struct error *err);
void draft_clear(struct draft *draft);

/*
 * Applies the draft to the version with the digest `base`, or to nothing if that is NULL. With
 * `onto`, stores the result as its difference from that version. May be repeated with other
 * versions. Returns {digest, device_bytes, size} of the new version.
 */
json_t *draft_apply(struct draft *draft, const char *base, const char *onto, struct error *err);

/*
 * As draft_apply without `onto`, at a cost that does not grow with the version's files. It checks
 * neither the entries nor the limits, and the new version is *incomplete*: it cannot be mounted,
 * and has no true `device_bytes`. Applying any draft to it, even an empty one, gives a complete
 * one. Its `size` goes on from `base_bytes`, the base's, and so includes the head that it will
 * need.
 */
json_t *draft_append(struct draft *draft, const char *base, int64_t base_bytes, struct error *err);

/* Returns 1 if a version is complete, or 0. */
int draft_version_is_complete(struct store *store, const char *digest, struct error *err);

/* Counts the files that a tree has against the limits. */
int draft_count_tree(const struct node *node, struct budget *budget, struct error *err);

/* Sets `omitted` to the files of a version, which must later be `onto`. */
int draft_omit_files_of(struct draft *draft, const char *digest, struct error *err);

/* Loads the tree of a version. */
int draft_load_version(struct store *store, const char *digest, struct stack *out,
                       struct error *err);
