/* Images by name, and the setup that installs ramet's own images. Any thread may call. */
#pragma once

#include "artifacts/api_keys.h"
#include "image/debian.h"
#include "image/oci/export.h"

/*
 * Installs the default kernel and image unless they are there. `refresh` installs Debian's current
 * versions in any case. Blocks, holding `files_lock`.
 */
int images_setup(struct artifacts *artifacts, bool refresh, const struct progress *progress,
                 struct error *err);

/* As images_setup, for an image that has more packages than `base`. */
int images_setup_variant(struct artifacts *artifacts, const char *name,
                         const struct debian_variant *variant, bool refresh,
                         const struct progress *progress, struct error *err);

/* Returns an image's row in the catalog, if its file is in place. */
json_t *images_find(struct artifacts *artifacts, const char *name, struct error *err);

/* As images_find, for a name that a key has given, and that may be a registry's reference instead.
 */
json_t *images_find_for(struct artifacts *artifacts, const struct api_key *key, const char *name,
                        struct error *err);

/* Whether the files of the image with this row are undamaged. */
bool images_is_whole(struct artifacts *artifacts, const json_t *row);

/* Images are described as `ramet image ls --json` prints them. */
json_t *images_describe(const json_t *row);
json_t *images_list(struct artifacts *artifacts, const struct api_key *key, struct error *err);

/*
 * Moves the image's new files from `dir` into the home, as disks_keep_images does, and stores `row`
 * with the image's sizes. The caller holds `files_lock`.
 */
int images_put(struct artifacts *artifacts, int dir, json_t *row, struct error *err);

/* As export_archive, for the image of `export.row`. Sets `image` and `store` itself. */
int images_export(struct artifacts *artifacts, struct export export, struct error *err);
