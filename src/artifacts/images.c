#include "artifacts/images.h"

#include "agent/shell.h"
#include "artifacts/gc.h"
#include "artifacts/kernels.h"
#include "artifacts/key_quota.h"
#include "artifacts/visibility.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/text.h"
#include "image/debian.h"
#include "store/disks.h"

#include <fcntl.h>

json_t *images_find(struct artifacts *artifacts, const char *name, struct error *err)
{
    json_t *row = artifacts_find(artifacts, CATALOG_IMAGES, name, err);

    if (!row && err->kind == ERROR_NOT_FOUND && strcmp(name, DEFAULT_IMAGE) == 0)
        error_set(err, ERROR_NOT_SET_UP, "the base image is not installed; run: ramet setup");
    return row;
}

json_t *images_find_for(struct artifacts *artifacts, const struct api_key *key, const char *name,
                        struct error *err)
{
    /* A tenant's image must not pass for the registry's image TENANT/NAME. */
    if (strchr(name, '/')) {
        error_set(err, ERROR_NOT_FOUND, "there is no image named '%.200s'", name);
        return NULL;
    }

    g_autofree char *stored = visibility_resolve_source(artifacts, key, name, err);
    return stored ? images_find(artifacts, stored, err) : NULL;
}

bool images_is_whole(struct artifacts *artifacts, const json_t *row)
{
    struct error ignored;
    AUTO(image_files_unrefp)
    struct image_files *files =
        image_files_open(artifacts->store, json_get_text(row, "digest"), false, &ignored);

    return files;
}

json_t *images_describe(const json_t *row)
{
    g_autofree char *added = text_timestamp(json_get_int(row, "added_ms"));
    const json_t *config = json_object_get(row, "config");

    return json_pack(
        "{s:s, s:s, s:I, s:s?, s:s?, s:s?, s:s?, s:O, s:s, s:O?, s:O?, s:O?}", "name",
        json_get_text(row, "name"), "digest", json_get_text(row, "digest"), "size_bytes",
        (json_int_t)json_get_int(row, "size"), "source", json_get_text(row, "source"),
        "source_digest", json_get_text(row, "source_digest"), "user", json_get_text(row, "user"),
        "cwd", json_get_text(row, "cwd"), "env", json_object_get(row, "env"), "added_at", added,
        "entrypoint", json_object_get(config, "Entrypoint"), "cmd", json_object_get(config, "Cmd"),
        "healthcheck", json_object_get(config, "Healthcheck"));
}

json_t *images_list(struct artifacts *artifacts, const struct api_key *key, struct error *err)
{
    AUTO_JSON *rows = visibility_list(artifacts, key, CATALOG_IMAGES, err);
    json_t *images = rows ? json_array() : NULL;
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        json_array_append_new(images, images_describe(row));
    return images;
}

int images_put(struct artifacts *artifacts, int dir, json_t *row, struct error *err)
{
    AUTO(image_files_unrefp)
    struct image_files *files =
        disks_keep_images(artifacts->store, dir, err) < 0
            ? NULL
            : image_files_open(artifacts->store, json_get_text(row, "digest"), false, err);

    if (!files)
        return -1;
    json_object_update_new(
        row, json_pack("{s:I, s:I, s:I}", "size", (json_int_t)files->stored_bytes, "device_bytes",
                       (json_int_t)files->device_bytes, "added_ms", (json_int_t)clock_wall_ms()));
    artifacts->store->has_garbage = true; /* the boot snapshots of a replaced image */

    AUTO(key_claim_unrefp) struct key_claim *claim = NULL;
    if (key_quota_claim_row(artifacts, CATALOG_IMAGES, row, &claim, err) < 0)
        return -1;
    return catalog_put(artifacts->catalog, CATALOG_IMAGES, row, true, err);
}

static int add_debian_image(struct artifacts *artifacts, int cache, const char *name,
                            struct error *err)
{
    AUTO(closep) int source = file_open(cache, DEBIAN_IMAGE, err);
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO_JSON *row =
        json_pack("{s:s, s:s, s:s, s:{}, s:{s:s, s:s}}", "name", name, "user", "user", "cwd",
                  "/home/user", "config", "env", "PATH", BASE_PATH, "LANG", "C.UTF-8");
    struct digest digest;

    /* A copy, so that nothing done to the cache can reach this home's guests. */
    if (source < 0 || scratch_create(&folder, artifacts->home->scratch, err) < 0 ||
        file_copy(source, folder.fd, DEBIAN_IMAGE, err) < 0 ||
        disks_finish_image(folder.fd, DEBIAN_IMAGE, &digest, err) < 0)
        return -1;
    json_object_set_new(row, "digest", json_string(digest.hex));
    return images_put(artifacts, folder.fd, row, err);
}

int images_setup(struct artifacts *artifacts, bool refresh, const struct progress *progress,
                 struct error *err)
{
    g_autofree char *cache_path = home_cache_path();
    struct machine machine;

    LOCKED(&artifacts->files_lock);
    AUTO_JSON *kernel = refresh ? NULL : kernels_find(artifacts, NULL, err);
    AUTO_JSON *image = refresh ? NULL : images_find(artifacts, DEFAULT_IMAGE, err);
    AUTO(closep)
    int whole =
        image ? disks_open(artifacts->store, DISK_IMAGE, json_get_text(image, "digest"), true, err)
              : -1;
    if (kernels_mend_modules(artifacts, err) < 0)
        return -1;
    if (kernel && whole >= 0)
        return 0;

    /* Admission needs a VMM, so learn that it is missing before the download and not after. */
    if (machine_choose(NULL, NULL, 1, &machine, err) < 0 || machine_check(&machine, err) < 0)
        return -1;
    AUTO(closep) int cache = debian_fetch(cache_path, NULL, refresh, progress, err);
    if (cache < 0)
        return -1;

    if (!kernel && kernels_add_debian(artifacts, cache, progress, err) < 0)
        return -1;
    if (whole < 0 && add_debian_image(artifacts, cache, DEFAULT_IMAGE, err) < 0)
        return -1;
    gc_sweep_files(artifacts);
    return 0;
}

int images_setup_variant(struct artifacts *artifacts, const char *name,
                         const struct debian_variant *variant, bool refresh,
                         const struct progress *progress, struct error *err)
{
    g_autofree char *cache_path = home_cache_path();
    AUTO_JSON *image = refresh ? NULL : images_find(artifacts, name, err);

    if (image)
        return 0;

    AUTO(closep) int cache = debian_fetch(cache_path, variant, refresh, progress, err);
    LOCKED(&artifacts->files_lock);
    if (cache < 0 || add_debian_image(artifacts, cache, name, err) < 0)
        return -1;
    gc_sweep_files(artifacts);
    return 0;
}

int images_export(struct artifacts *artifacts, struct export export, struct error *err)
{
    STORE_SCOPE(artifacts->store);
    AUTO(image_files_unrefp)
    struct image_files *files =
        image_files_open(artifacts->store, json_get_text(export.row, "digest"), false, err);

    export.image = files;
    export.store = artifacts->store;
    return files ? export_archive(&export, err) : -1;
}
