#include "artifacts/library.h"

#include "artifacts/snapshots.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "image/debian.h"
#include "sandbox/pool.h"
#include "store/disks.h"
#include "vm/admission.h"

#include <fcntl.h>
#include <sys/stat.h>

/* A node of a cluster fetches the files when it needs them. */
static json_t *with_file(const struct host *host, json_t *found, int dir, struct error *err)
{
    AUTO_JSON *row = found;

    if (row && !host->store->remote && faccessat(dir, json_get_text(row, "digest"), F_OK, 0) < 0) {
        error_set(err, ERROR_NOT_FOUND, "the files of '%s' are missing from RAMET_HOME",
                  json_get_text(row, "name"));
        return NULL;
    }
    return TAKE(row);
}

static char *default_kernel_name(struct host *host, struct error *err)
{
    AUTO_JSON *setting = catalog_get(host->catalog, CATALOG_SETTINGS, CATALOG_DEFAULT_KERNEL, err);

    return g_strdup(json_get_text(setting, "value"));
}

json_t *library_find_kernel(struct host *host, const char *name, struct error *err)
{
    g_autofree char *chosen = name ? g_strdup(name) : default_kernel_name(host, err);
    json_t *row = chosen ? catalog_get(host->catalog, CATALOG_KERNELS, chosen, err) : NULL;

    row = with_file(host, row, host->home->kernels, err);
    if (!row && !name && err->kind == ERROR_NOT_FOUND)
        error_set(err, ERROR_NOT_SET_UP, "no default kernel is installed; run: ramet setup");
    return row;
}

json_t *library_find_image(struct host *host, const char *name, struct error *err)
{
    json_t *row = with_file(host, catalog_get(host->catalog, CATALOG_IMAGES, name, err),
                            host->home->images, err);

    if (!row && err->kind == ERROR_NOT_FOUND && strcmp(name, DEFAULT_IMAGE) == 0)
        error_set(err, ERROR_NOT_SET_UP, "the base image is not installed; run: ramet setup");
    return row;
}

static void sweep_folder(struct host *host, int dir, enum catalog_table table, GHashTable *in_use)
{
    struct error err;
    AUTO_JSON *rows = catalog_list_own(host->catalog, table, &err);
    g_autoptr(GPtrArray) names = rows ? dir_list(dir, &err) : NULL;
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        g_hash_table_add(in_use, g_strdup(json_get_text(row, "digest")));
    for (i = 0; names && i < names->len; i++)
        if (!g_hash_table_contains(in_use, names->pdata[i]) &&
            dir_remove(dir, names->pdata[i], &err) < 0)
            log_warn("%s", err.message);
}

void library_sweep_except(struct host *host, GHashTable *in_use)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(host->sandboxes);
    struct error err;
    AUTO_JSON *snapshots = catalog_list_own(host->catalog, CATALOG_SNAPSHOTS, &err);

    if (!snapshots)
        return;
    for (guint i = 0; i < sandboxes->len; i++) {
        const struct sandbox *sandbox = sandboxes->pdata[i];
        g_hash_table_add(in_use, g_strdup(sandbox->spec.image_digest));
        g_hash_table_add(in_use, g_strdup(sandbox->spec.kernel_digest));
    }
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *summary = json_object_get(json_array_get(snapshots, i), "summary");
        g_hash_table_add(in_use, g_strdup(json_get_text(summary, "image_digest")));
        g_hash_table_add(in_use, g_strdup(json_get_text(summary, "kernel_digest")));
    }
    sweep_folder(host, host->home->kernels, CATALOG_KERNELS, in_use);
    sweep_folder(host, host->home->images, CATALOG_IMAGES, in_use);
}

void library_sweep(struct host *host)
{
    g_autoptr(GHashTable) in_use = digest_set_new();

    if (host->store->remote)
        host->has_garbage = true; /* only a collection knows what the cache keeps */
    else
        library_sweep_except(host, in_use);
}

static json_t *describe_kernel(struct host *host, const json_t *row)
{
    struct error ignored;
    g_autofree char *default_name = default_kernel_name(host, &ignored);
    g_autofree char *added = text_timestamp(json_get_int(row, "added_ms"));
    const char *name = json_get_text(row, "name");

    return json_pack("{s:s, s:s, s:s, s:b, s:s, s:s}", "name", name, "release",
                     json_get_text(row, "release"), "digest", json_get_text(row, "digest"),
                     "default", g_strcmp0(name, default_name) == 0, "admission",
                     json_get_int(row, "has_config") ? "config and behaviour" : "behaviour",
                     "added_at", added);
}

static int check_name_free(struct host *host, const char *name, const struct kernel_facts *facts,
                           struct error *err)
{
    AUTO_JSON *other = catalog_get(host->catalog, CATALOG_KERNELS, name, err);

    if (other && strcmp(json_get_text(other, "digest"), facts->digest.hex) != 0)
        return error_set(err, ERROR_CONFLICT,
                         "another kernel is named '%s'; pass --name or --replace", name);
    return 0;
}

static int record_kernel(struct host *host, const json_t *row, bool make_default, struct error *err)
{
    AUTO_JSON *current = library_find_kernel(host, NULL, err);
    AUTO_JSON *setting = json_pack("{s:s, s:s}", "name", CATALOG_DEFAULT_KERNEL, "value",
                                   json_get_text(row, "name"));

    if (catalog_put(host->catalog, CATALOG_KERNELS, row, true, err) < 0)
        return -1;
    return current && !make_default
               ? 0
               : catalog_put(host->catalog, CATALOG_SETTINGS, setting, true, err);
}

/* The caller holds library_lock. The file is `name` in `dir`, whatever request->path says. */
static json_t *add_kernel(struct host *host, int dir, const char *file,
                          const struct kernel_request *request, const struct progress *progress,
                          struct error *err)
{
    AUTO(closep) int modules = request->modules ? dir_open(AT_FDCWD, request->modules, err) : -1;
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO(kernel_facts_clear) struct kernel_facts facts = { 0 };

    if ((request->modules && modules < 0) || scratch_create(&folder, host->home->scratch, err) < 0)
        return NULL;
    if (kernel_unpack(dir, file, modules, folder.fd, &facts, err) < 0) {
        if (err->kind == ERROR_INVALID)
            admission_refuse(err);
        return NULL;
    }

    const char *name = request->name ? request->name : facts.release;
    if ((!request->replace && check_name_free(host, name, &facts, err) < 0) ||
        admission_check(folder.fd, &facts, host->home->scratch, progress, err) < 0)
        return NULL;
    if (syncfs(folder.fd) < 0) {
        error_sys(err, errno, "write the kernel's files");
        return NULL;
    }

    AUTO_JSON *row = json_pack("{s:s, s:s, s:s, s:i, s:I}", "name", name, "digest",
                               facts.digest.hex, "release", facts.release, "has_config",
                               facts.config != NULL, "added_ms", (json_int_t)clock_wall_ms());
    if (scratch_commit(&folder, host->home->kernels, facts.digest.hex, err) < 0 ||
        record_kernel(host, row, request->make_default, err) < 0)
        return NULL;
    log_info("admitted kernel %s", name);
    library_sweep(host);
    return describe_kernel(host, row);
}

static void name_kernel_in_error(const char *path, struct error *err)
{
    error_wrap(err, "%s kernel %s", err->kind == ERROR_KERNEL_REFUSED ? "refused" : "add", path);
}

json_t *library_add_kernel(struct host *host, const struct kernel_request *request,
                           const struct progress *progress, struct error *err)
{
    g_autofree char *folder = g_path_get_dirname(request->path);
    g_autofree char *file = g_path_get_basename(request->path);

    if (request->name && text_check_name("the kernel's name", request->name, err) < 0)
        return NULL;

    LOCKED(&host->library_lock);
    AUTO(closep) int dir = dir_open(AT_FDCWD, folder, err);
    json_t *kernel = dir < 0 ? NULL : add_kernel(host, dir, file, request, progress, err);
    if (!kernel)
        name_kernel_in_error(request->path, err);
    return kernel;
}

json_t *library_list_kernels(struct host *host, struct error *err)
{
    AUTO_JSON *rows = catalog_list(host->catalog, CATALOG_KERNELS, err);
    json_t *kernels = rows ? json_array() : NULL;
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        json_array_append_new(kernels, describe_kernel(host, row));
    return kernels;
}

/* `member` is "kernel" or "image", as sandboxes and snapshots are described. */
static int check_unused(struct host *host, const char *member, const char *name, struct error *err)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(host->sandboxes);
    AUTO_JSON *snapshots = snapshots_list(host, err);
    const json_t *snapshot;
    size_t i;

    for (i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        AUTO_JSON *description = sandbox_describe(sandbox);
        if (g_strcmp0(json_get_text(description, member), name) == 0 &&
            sandbox_state(sandbox) != SANDBOX_FAILED)
            return error_set(err, ERROR_CONFLICT, "%s '%s' is in use by sandbox %s", member, name,
                             sandbox->id);
    }
    /* A stage boots on any kernel. */
    json_array_foreach (snapshots, i, snapshot)
        if (g_strcmp0(json_get_text(snapshot, member), name) == 0 &&
            !snapshots_is_cached(json_get_text(snapshot, "name")) &&
            (strcmp(member, "image") == 0 || json_get_flag(snapshot, "memory")))
            return error_set(err, ERROR_CONFLICT, "%s '%s' is in use by snapshot '%s'", member,
                             name, json_get_text(snapshot, "name"));
    return snapshots ? 0 : -1;
}

static int remove_unused(struct host *host, enum catalog_table table, const char *member,
                         const char *name, struct error *err)
{
    LOCKED(&host->library_lock);
    AUTO_JSON *row = catalog_get(host->catalog, table, name, err);

    if (!row || check_unused(host, member, name, err) < 0 ||
        catalog_delete(host->catalog, table, name, true, err) < 0)
        return -1;
    if (table == CATALOG_IMAGES)
        snapshots_drop_cached(host, name, 0);
    pool_forget(host->pool, table == CATALOG_IMAGES ? "from" : "kernel", name);
    library_sweep(host);
    host->has_garbage = true; /* its boot snapshots */
    return 0;
}

int library_remove_kernel(struct host *host, const char *name, struct error *err)
{
    return remove_unused(host, CATALOG_KERNELS, "kernel", name, err);
}

int library_remove_image(struct host *host, const char *name, struct error *err)
{
    return remove_unused(host, CATALOG_IMAGES, "image", name, err);
}

json_t *library_describe_image(const json_t *row)
{
    g_autofree char *added = text_timestamp(json_get_int(row, "added_ms"));

    return json_pack(
        "{s:s, s:s, s:I, s:s?, s:s?, s:s?, s:s?, s:O, s:s}", "name", json_get_text(row, "name"),
        "digest", json_get_text(row, "digest"), "size_bytes", (json_int_t)json_get_int(row, "size"),
        "source", json_get_text(row, "source"), "source_digest",
        json_get_text(row, "source_digest"), "user", json_get_text(row, "user"), "cwd",
        json_get_text(row, "cwd"), "env", json_object_get(row, "env"), "added_at", added);
}

json_t *library_list_images(struct host *host, struct error *err)
{
    AUTO_JSON *rows = catalog_list(host->catalog, CATALOG_IMAGES, err);
    json_t *images = rows ? json_array() : NULL;
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        json_array_append_new(images, library_describe_image(row));
    return images;
}

int library_measure_image(int dir, const char *file, json_t *row, struct error *err)
{
    AUTO(closep) int fd = file_open(dir, file, err);
    struct digest digest;
    struct stat status;

    if (fd < 0 || digest_file(fd, &digest, err) < 0)
        return -1;
    if (fchmod(fd, 0600) < 0 || fstat(fd, &status) < 0 || fsync(fd) < 0)
        return error_sys(err, errno, "write the image");
    return json_object_update_new(
        row, json_pack("{s:s, s:I}", "digest", digest.hex, "size", (json_int_t)status.st_size));
}

int library_put_image(struct host *host, int dir, const char *file, json_t *row, struct error *err)
{
    const char *digest = json_get_text(row, "digest");
    int images = host->home->images;

    if (dir < 0 ? faccessat(images, digest, F_OK, 0) < 0
                : renameat(dir, file, images, digest) < 0 || fsync(images) < 0)
        return error_sys(err, errno, "store the image");
    json_object_set_new(row, "added_ms", json_integer(clock_wall_ms()));
    host->has_garbage = true; /* the boot snapshots of one that it replaces */
    return catalog_put(host->catalog, CATALOG_IMAGES, row, true, err);
}

static int add_debian_image(struct host *host, int cache, const char *name, struct error *err)
{
    AUTO(closep) int source = file_open(cache, DEBIAN_IMAGE, err);
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO_JSON *row = json_pack("{s:s, s:s, s:s, s:{s:s, s:s}}", "name", name, "user", "user", "cwd",
                               "/home/user", "env", "PATH", BASE_PATH, "LANG", "C.UTF-8");

    /* A copy, so that nothing done to the cache can reach this home's guests. */
    if (source < 0 || scratch_create(&folder, host->home->scratch, err) < 0 ||
        file_copy(source, folder.fd, DEBIAN_IMAGE, err) < 0 ||
        library_measure_image(folder.fd, DEBIAN_IMAGE, row, err) < 0)
        return -1;
    return library_put_image(host, folder.fd, DEBIAN_IMAGE, row, err);
}

int library_setup(struct host *host, bool refresh, const struct progress *progress,
                  struct error *err)
{
    const struct kernel_request request = { .replace = true, .make_default = true };
    g_autofree char *cache_path = home_cache_path();
    struct machine machine;

    LOCKED(&host->library_lock);
    AUTO_JSON *kernel = refresh ? NULL : library_find_kernel(host, NULL, err);
    AUTO_JSON *image = refresh ? NULL : library_find_image(host, DEFAULT_IMAGE, err);
    AUTO(closep)
    int whole =
        image ? disks_open(host->store, DISK_IMAGE, json_get_text(image, "digest"), true, err) : -1;
    if (kernel && whole >= 0)
        return 0;

    /* Admission needs a VMM, so learn that it is missing before the download and not after. */
    if (machine_choose(NULL, NULL, 1, &machine, err) < 0 || machine_check(&machine, err) < 0)
        return -1;
    AUTO(closep) int cache = debian_fetch(cache_path, NULL, refresh, progress, err);
    if (cache < 0)
        return -1;

    if (!kernel)
        kernel = add_kernel(host, cache, DEBIAN_KERNEL, &request, progress, err);
    if (!kernel) {
        name_kernel_in_error("from Debian's archive ('ramet setup --refresh' fetches it anew)",
                             err);
        return -1;
    }
    if (whole < 0 && add_debian_image(host, cache, DEFAULT_IMAGE, err) < 0)
        return -1;
    library_sweep(host);
    return 0;
}

int library_setup_variant(struct host *host, const char *name, const char *packages, bool refresh,
                          const struct progress *progress, struct error *err)
{
    g_autofree char *cache_path = home_cache_path();
    AUTO_JSON *image = refresh ? NULL : library_find_image(host, name, err);

    if (image)
        return 0;

    AUTO(closep) int cache = debian_fetch(cache_path, packages, refresh, progress, err);
    LOCKED(&host->library_lock);
    if (cache < 0 || add_debian_image(host, cache, name, err) < 0)
        return -1;
    library_sweep(host);
    return 0;
}
