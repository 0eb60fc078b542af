#include "artifacts/kernels.h"

#include "artifacts/gc.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "image/debian.h"
#include "image/modules.h"
#include "store/disks.h"
#include "vm/admission.h"

#include <fcntl.h>
#include <sys/stat.h>

static char *default_kernel_name(struct artifacts *artifacts, struct error *err)
{
    AUTO_JSON *setting =
        catalog_get(artifacts->catalog, CATALOG_SETTINGS, CATALOG_DEFAULT_KERNEL, err);

    return g_strdup(json_get_text(setting, "value"));
}

json_t *kernels_find(struct artifacts *artifacts, const char *name, struct error *err)
{
    g_autofree char *chosen = name ? g_strdup(name) : default_kernel_name(artifacts, err);
    json_t *row = chosen ? artifacts_find(artifacts, CATALOG_KERNELS, chosen, err) : NULL;
    if (!row && !name && err->kind == ERROR_NOT_FOUND)
        error_set(err, ERROR_NOT_SET_UP, "no default kernel is installed; run: ramet setup");
    return row;
}

/* Stores the modules in the folder `kernel` as an image, and names that image in `row`. */
static int store_modules(struct artifacts *artifacts, int kernel, json_t *row, struct error *err)
{
    AUTO(scratch_discard) struct scratch work = SCRATCH_NONE;
    struct digest digest;

    if (scratch_create(&work, artifacts->home->scratch, err) < 0 ||
        modules_pack(kernel, work.fd, err) < 0 ||
        disks_finish_image(work.fd, MODULES_IMAGE, &digest, err) < 0)
        return error_wrap(err, "pack the modules of kernel %s", json_get_text(row, "name"));
    if (disks_keep_images(artifacts->store, work.fd, err) < 0)
        return -1;
    return json_object_set_new(row, "modules_digest", json_string(digest.hex));
}

/* For a kernel that is admitted already. The caller holds `files_lock`. */
static int replace_modules(struct artifacts *artifacts, json_t *row, struct error *err)
{
    const char *digest = json_get_text(row, "digest");
    AUTO(closep)
    int kernel = store_need(artifacts->store, STORED_KERNEL, digest, err) < 0
                     ? -1
                     : dir_open(artifacts->home->kernels, digest, err);

    if (kernel < 0 || store_modules(artifacts, kernel, row, err) < 0)
        return -1;
    return catalog_put(artifacts->catalog, CATALOG_KERNELS, row, true, err);
}

json_t *kernels_find_bootable(struct artifacts *artifacts, const char *name, struct error *err)
{
    AUTO_JSON *row = kernels_find(artifacts, name, err);

    if (!row || json_get_text(row, "modules_digest"))
        return TAKE(row);

    LOCKED(&artifacts->files_lock);
    AUTO_JSON *now = kernels_find(artifacts, name, err);
    if (now && !json_get_text(now, "modules_digest") && replace_modules(artifacts, now, err) < 0)
        return NULL;
    return TAKE(now);
}

int kernels_mend_modules(struct artifacts *artifacts, struct error *err)
{
    AUTO_JSON *rows = catalog_list(artifacts->catalog, CATALOG_KERNELS, err);
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        const char *digest = json_get_text(row, "modules_digest");
        AUTO_JSON *present =
            digest ? kernels_find(artifacts, json_get_text(row, "name"), err) : NULL;
        AUTO(closep)
        int whole = present ? disks_open(artifacts->store, DISK_IMAGE, digest, false, err) : -1;

        if (present && whole < 0 && replace_modules(artifacts, row, err) < 0)
            return -1;
    }
    return rows ? 0 : -1;
}

static json_t *describe_kernel(struct artifacts *artifacts, const json_t *row)
{
    struct error ignored;
    g_autofree char *default_name = default_kernel_name(artifacts, &ignored);
    g_autofree char *added = text_timestamp(json_get_int(row, "added_ms"));
    const char *name = json_get_text(row, "name");

    return json_pack("{s:s, s:s, s:s, s:b, s:s, s:s}", "name", name, "release",
                     json_get_text(row, "release"), "digest", json_get_text(row, "digest"),
                     "default", g_strcmp0(name, default_name) == 0, "admission",
                     json_get_int(row, "has_config") ? "config and behaviour" : "behaviour",
                     "added_at", added);
}

static int check_name_free(struct artifacts *artifacts, const char *name,
                           const struct kernel_facts *facts, struct error *err)
{
    AUTO_JSON *other = catalog_get(artifacts->catalog, CATALOG_KERNELS, name, err);

    if (other && strcmp(json_get_text(other, "digest"), facts->digest.hex) != 0)
        return error_set(err, ERROR_CONFLICT,
                         "another kernel is named '%s'; pass --name or --replace", name);
    return 0;
}

static int record_kernel(struct artifacts *artifacts, const json_t *row, bool make_default,
                         struct error *err)
{
    AUTO_JSON *current = kernels_find(artifacts, NULL, err);
    AUTO_JSON *setting = json_pack("{s:s, s:s}", "name", CATALOG_DEFAULT_KERNEL, "value",
                                   json_get_text(row, "name"));

    if (catalog_put(artifacts->catalog, CATALOG_KERNELS, row, true, err) < 0)
        return -1;
    return current && !make_default
               ? 0
               : catalog_put(artifacts->catalog, CATALOG_SETTINGS, setting, true, err);
}

/* The caller holds `files_lock`. The kernel is `file` in `dir`, whatever request->path says. */
static json_t *add_kernel(struct artifacts *artifacts, int dir, const char *file,
                          const struct kernel_request *request, const struct progress *progress,
                          struct error *err)
{
    AUTO(closep) int modules = request->modules ? dir_open(AT_FDCWD, request->modules, err) : -1;
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO(kernel_facts_clear) struct kernel_facts facts = { 0 };

    if ((request->modules && modules < 0) ||
        scratch_create(&folder, artifacts->home->scratch, err) < 0)
        return NULL;
    if (kernel_unpack(dir, file, modules, folder.fd, &facts, err) < 0) {
        if (err->kind == ERROR_INVALID)
            admission_refuse(err);
        return NULL;
    }

    const char *name = request->name ? request->name : facts.release;
    if ((!request->replace && check_name_free(artifacts, name, &facts, err) < 0) ||
        admission_check(folder.fd, &facts, artifacts->home->scratch, progress, err) < 0)
        return NULL;
    if (syncfs(folder.fd) < 0) {
        error_sys(err, errno, "write the kernel's files");
        return NULL;
    }

    AUTO_JSON *row = json_pack("{s:s, s:s, s:s, s:i, s:I}", "name", name, "digest",
                               facts.digest.hex, "release", facts.release, "has_config",
                               facts.config != NULL, "added_ms", (json_int_t)clock_wall_ms());
    if (store_modules(artifacts, folder.fd, row, err) < 0 ||
        scratch_commit(&folder, artifacts->home->kernels, facts.digest.hex, err) < 0 ||
        record_kernel(artifacts, row, request->make_default, err) < 0)
        return NULL;
    log_info("admitted kernel %s", name);
    gc_sweep_files(artifacts);
    return describe_kernel(artifacts, row);
}

static void name_kernel_in_error(const char *path, struct error *err)
{
    error_wrap(err, "%s kernel %s", err->kind == ERROR_KERNEL_REFUSED ? "refused" : "add", path);
}

json_t *kernels_add(struct artifacts *artifacts, const struct kernel_request *request,
                    const struct progress *progress, struct error *err)
{
    g_autofree char *folder = g_path_get_dirname(request->path);
    g_autofree char *file = g_path_get_basename(request->path);

    if (request->name && text_check_name("the kernel's name", request->name, err) < 0)
        return NULL;

    LOCKED(&artifacts->files_lock);
    AUTO(closep) int dir = dir_open(AT_FDCWD, folder, err);
    json_t *kernel = dir < 0 ? NULL : add_kernel(artifacts, dir, file, request, progress, err);
    if (!kernel)
        name_kernel_in_error(request->path, err);
    return kernel;
}

json_t *kernels_list(struct artifacts *artifacts, struct error *err)
{
    AUTO_JSON *rows = catalog_list(artifacts->catalog, CATALOG_KERNELS, err);
    json_t *kernels = rows ? json_array() : NULL;
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        json_array_append_new(kernels, describe_kernel(artifacts, row));
    return kernels;
}

int kernels_add_debian(struct artifacts *artifacts, int cache, const struct progress *progress,
                       struct error *err)
{
    const struct kernel_request request = { .replace = true, .make_default = true };
    AUTO_JSON *kernel = add_kernel(artifacts, cache, DEBIAN_KERNEL, &request, progress, err);

    if (!kernel)
        name_kernel_in_error("from Debian's archive ('ramet setup --refresh' fetches it anew)",
                             err);
    return kernel ? 0 : -1;
}
