#include "cluster/blobs.h"

#include "base/file.h"
#include "base/io.h"
#include "cluster/bucket.h"
#include "cluster/download.h"
#include "image/kernel.h"
#include "store/disks.h"

#include <fcntl.h>
#include <sys/stat.h>

/* A block is a run of units that are not all zeros. It never crosses a multiple of BLOCK_BYTES. */
enum { UNIT_BYTES = 64 * 1024, BLOCK_BYTES = 1024 * 1024 };

/* A disk is one file, whose name in the index is empty. */
static char *path_of(const char *start, const json_t *index, const json_t *block)
{
    const json_t *files = json_object_get(index, "files");
    const char *name =
        json_get_text(json_array_get(files, (size_t)json_get_int(block, "file")), "name");

    return g_strconcat(start, name && *name ? "/" : NULL, name, NULL);
}

static void add_runs(json_t *index, off_t offset, const uint8_t *data, size_t size)
{
    size_t file = json_array_size(json_object_get(index, "files"));

    for (size_t start = 0, end; start < size; start = end + UNIT_BYTES) {
        for (end = start; end < size && !digest_all_zero(data + end, MIN(UNIT_BYTES, size - end));)
            end += MIN(UNIT_BYTES, size - end);
        if (end > start)
            json_array_append_new(json_object_get(index, "blocks"),
                                  json_pack("{s:I, s:I, s:I, s:s}", "file", (json_int_t)file,
                                            "offset", (json_int_t)offset + (json_int_t)start,
                                            "size", (json_int_t)(end - start), "digest",
                                            digest_of(data + start, end - start).hex));
    }
}

/* Adds a file to the index, and closes `fd`. An `fd` of -1 passes on the failure of the open. */
static int add_file(json_t *index, const char *name, int fd, struct error *err)
{
    AUTO(closep) int file = fd;
    g_autofree uint8_t *data = g_malloc(BLOCK_BYTES);
    struct stat status;
    off_t at = 0;
    off_t end = 0;
    int found;

    if (file < 0)
        return -1;
    if (fstat(file, &status) < 0)
        return error_sys(err, errno, "measure a stored file");
    while ((found = file_next_extent(file, &at, &end, err)) > 0) {
        for (at -= at % BLOCK_BYTES; at < end; at += BLOCK_BYTES) {
            ssize_t count = io_pread_all(file, data, BLOCK_BYTES, at);

            if (count < 0)
                return error_sys(err, errno, "read a stored file");
            add_runs(index, at, data, (size_t)count);
        }
    }
    json_array_append_new(
        json_object_get(index, "files"),
        json_pack("{s:s, s:I}", "name", name, "size", (json_int_t)status.st_size));
    return found;
}

static int add_kernel(json_t *index, int kernels, const char *digest, struct error *err)
{
    AUTO(closep) int dir = dir_open(kernels, digest, err);
    AUTO(closep) int modules = dir < 0 ? -1 : dir_open(dir, KERNEL_MODULES, err);
    g_autoptr(GPtrArray) names = modules < 0 ? NULL : dir_list(modules, err);

    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *name = g_strconcat(KERNEL_MODULES "/", names->pdata[i], NULL);

        if (add_file(index, name, file_open(dir, name, err), err) < 0)
            return -1;
    }
    return names ? add_file(index, KERNEL_ELF, file_open(dir, KERNEL_ELF, err), err) : -1;
}

int blob_read_table(struct cluster *cluster, const char *digest, struct layered_table *out,
                    struct error *err)
{
    AUTO(closep) int fd = disks_open(cluster->artifacts->store, DISK_IMAGE, digest, false, err);

    return fd < 0 ? -1 : layered_table_read(fd, out, err);
}

/* A collection in the bucket learns from this list what the head keeps. */
static int add_layer_files(struct cluster *cluster, json_t *index, const char *digest,
                           struct error *err)
{
    AUTO(layered_table_clear) struct layered_table table = { 0 };
    AUTO_JSON *layers = json_array();

    if (blob_read_table(cluster, digest, &table, err) < 0)
        return -1;
    for (guint i = 0; i < layered_table_count(&table); i++)
        json_array_append_new(layers, json_pack("{s:s}", "digest", layered_table_layer(&table, i)));
    return table.layers ? json_object_set(index, "layers", layers) : 0;
}

json_t *blob_make_index(struct cluster *cluster, enum stored_kind kind, const char *digest,
                        struct error *err)
{
    struct store *store = cluster->artifacts->store;
    AUTO_JSON *index = json_pack("{s:[], s:[]}", "files", "blocks");
    int result = kind == STORED_KERNEL
                     ? add_kernel(index, store->home->kernels, digest, err)
                     : add_file(index, "",
                                disks_open(store, kind == STORED_IMAGE ? DISK_IMAGE : DISK_LAYER,
                                           digest, false, err),
                                err);

    if (result < 0 || (kind == STORED_IMAGE && add_layer_files(cluster, index, digest, err) < 0))
        return NULL;
    return TAKE(index);
}

GBytes *blob_read_block(struct cluster *cluster, enum stored_kind kind, const char *digest,
                        const json_t *index, const json_t *block, struct error *err)
{
    g_autofree char *start = bucket_name(kind, digest);
    g_autofree char *path = path_of(start, index, block);
    AUTO(closep) int fd = file_open(cluster->artifacts->home->dir, path, err);
    size_t size = (size_t)CLAMP(json_get_int(block, "size"), 1, BLOCK_BYTES);
    g_autofree uint8_t *data = g_malloc0(size);

    if (fd >= 0 && io_pread_all(fd, data, size, json_get_int(block, "offset")) >= 0)
        return g_bytes_new_take(TAKE(data), size);
    if (fd >= 0)
        error_sys(err, errno, "read %s", path);
    return NULL;
}

struct assembly {
    struct cluster *cluster;
    const json_t *index;
    const char *digest;
    enum stored_kind kind;
    int dir;
    GHashTable *blocks; /* from a digest to an array of the blocks that have it */
};

static int create_files(const struct assembly *assembly, struct error *err)
{
    const json_t *files = json_object_get(assembly->index, "files");
    g_autofree char *folder = g_strconcat(assembly->digest, "/" KERNEL_MODULES, NULL);
    AUTO(closep)
    int modules = assembly->kind == STORED_KERNEL ? dir_ensure(assembly->dir, folder, err) : -1;

    if (assembly->kind == STORED_KERNEL && modules < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(files); i++) {
        AUTO_JSON *place = json_pack("{s:I}", "file", (json_int_t)i);
        g_autofree char *path = path_of(assembly->digest, assembly->index, place);

        if (strstr(path, ".."))
            return error_set(err, ERROR_DAMAGED, "its index names a file outside its folder");

        AUTO(closep) int fd = file_create(assembly->dir, path, err);
        if (fd < 0)
            return -1;
        if (ftruncate(fd, json_get_int(json_array_get(files, i), "size")) < 0)
            return error_sys(err, errno, "create %s", path);
    }
    return 0;
}

static int place_block(const struct assembly *assembly, const json_t *block,
                       const struct downloaded *object, struct error *err)
{
    struct store *store = assembly->cluster->artifacts->store;
    g_autofree char *path = path_of(assembly->digest, assembly->index, block);
    size_t size = object->entry.size;

    if ((assembly->kind == STORED_LAYER ? store_reserve : store_check_free)(store, size, err) < 0)
        return -1;

    AUTO(closep) int fd = openat(assembly->dir, path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || io_pwrite_all(fd, object->data, size, json_get_int(block, "offset")) < 0)
        return error_sys(err, errno, "write %s", path);
    return 0;
}

static int place_object(const struct downloaded *object, void *data, struct error *err)
{
    const struct assembly *assembly = data;
    const GPtrArray *blocks = g_hash_table_lookup(assembly->blocks, object->entry.digest.hex);

    for (guint i = 0; i < blocks->len; i++)
        if (place_block(assembly, blocks->pdata[i], object, err) < 0)
            return -1;
    return 0;
}

static GHashTable *group_blocks(const json_t *index)
{
    GHashTable *groups =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);
    json_t *block;
    size_t i;

    json_array_foreach (json_object_get(index, "blocks"), i, block) {
        struct digest digest = digest_from_text(json_get_text(block, "digest"));

        if (!g_hash_table_contains(groups, digest.hex))
            g_hash_table_insert(groups, g_strdup(digest.hex), g_ptr_array_new());
        g_ptr_array_add(g_hash_table_lookup(groups, digest.hex), block);
    }
    return groups;
}

static int sync_file(int dir, const char *path, struct error *err)
{
    AUTO(closep) int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);

    return fd < 0 || fsync(fd) < 0 ? error_sys(err, errno, "sync %s", path) : 0;
}

static int sync_kernel(const struct assembly *assembly, struct error *err)
{
    g_autofree char *modules = g_strconcat(assembly->digest, "/" KERNEL_MODULES, NULL);

    for (size_t i = 0; i < json_array_size(json_object_get(assembly->index, "files")); i++) {
        AUTO_JSON *place = json_pack("{s:I}", "file", (json_int_t)i);
        g_autofree char *path = path_of(assembly->digest, assembly->index, place);

        if (sync_file(assembly->dir, path, err) < 0)
            return -1;
    }
    if (sync_file(assembly->dir, modules, err) < 0)
        return -1;
    return sync_file(assembly->dir, assembly->digest, err);
}

int blob_fetch(struct cluster *cluster, enum stored_kind kind, const char *digest,
               struct error *err)
{
    struct store *store = cluster->artifacts->store;
    AUTO_JSON *index = bucket_get_json(cluster, store_folder_name(kind), digest, err);
    json_t *packs = json_object_get(index, "packs");
    AUTO(pack_map_clear) struct pack_map map = pack_map_new();
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    g_autofree char *path = bucket_name(kind, digest);

    if (!index || pack_map_read(&map, packs, NULL, err) < 0 ||
        scratch_create(&folder, store->home->scratch, err) < 0)
        return -1;
    map_cache_add(cluster->map_cache, packs);

    g_autoptr(GHashTable) blocks = group_blocks(index);
    struct assembly assembly = { cluster, index, digest, kind, folder.fd, blocks };
    if (create_files(&assembly, err) < 0 ||
        download_objects(cluster, &map, blocks, place_object, &assembly, err) < 0)
        return -1;

    /* A sandbox's disk may rest on this file long after the bucket has lost it. */
    if ((kind == STORED_KERNEL ? sync_kernel(&assembly, err) : sync_file(folder.fd, digest, err)) <
        0)
        return -1;
    if (renameat(folder.fd, digest, store->home->dir, path) < 0)
        return error_sys(err, errno, "store %s", path);
    return sync_file(store->home->dir, store_folder_name(kind), err);
}
