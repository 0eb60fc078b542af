#include "store/recover.h"

#include "base/file.h"
#include "base/log.h"
#include "store/disks.h"
#include "store/objects.h"

#include <fcntl.h>

/* Format 1 has a file for each object in this folder. */
#define LOOSE "objects"

/* Packing needs no more free space than this. */
enum { BATCH_BYTES = 32 * 1024 * 1024 };

static int remove_unfinished(int dir, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(dir, err);

    for (guint i = 0; names && i < names->len; i++)
        if (!digest_is_valid(names->pdata[i]))
            unlinkat(dir, names->pdata[i], 0);
    return names ? 0 : -1;
}

/* A table also lists objects that have been freed, so of two copies the whole one must win. */
static int index_pack(struct store *store, const char *name, struct error *err)
{
    AUTO(closep) int fd = file_open(store->home->packs, name, err);
    g_autoptr(GArray) entries = fd < 0 ? NULL : pack_read_table(fd, err);
    g_autoptr(GHashTable) replacing = digest_set_new();

    if (!entries && err->kind != ERROR_DAMAGED)
        return -1;
    if (!entries) {
        log_warn("packs/%s is left alone: %s", name, err->message);
        return 0;
    }
    for (guint i = 0; i < entries->len; i++) {
        struct pack_location here = { g_array_index(entries, struct pack_entry, i),
                                      digest_from_text(name) };
        struct pack_location other = here;

        if (pack_index_find(store->index, &other, 1, err) < 0)
            return -1;
        if (other.pack.hex[0] && !objects_is_whole(store, &other) && objects_is_whole(store, &here))
            g_hash_table_add(replacing, g_strdup(here.entry.digest.hex));
    }
    return pack_index_add_pack(store->index, name, entries, replacing, err);
}

static int index_new_packs(struct store *store, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(store->home->packs, err);
    g_autoptr(GHashTable) known = digest_set_new();

    if (!names || pack_index_list_packs(store->index, false, known, err) < 0)
        return -1;
    for (guint i = 0; i < names->len; i++)
        if (digest_is_valid(names->pdata[i]) && !g_hash_table_contains(known, names->pdata[i]) &&
            index_pack(store, names->pdata[i], err) < 0)
            return error_wrap(err, "index packs/%s", (const char *)names->pdata[i]);
    /* The last daemon may have died between a pack's rename and this sync. */
    if (names->len > g_hash_table_size(known) && fsync(store->home->packs) < 0)
        return error_sys(err, errno, "sync the packs");
    return 0;
}

/* Returns NULL for a damaged object. Its file stays, so that the user can restore it. */
static GBytes *read_loose(int dir, const char *name)
{
    struct error err;
    g_autoptr(GBytes) bytes = file_read(dir, name, OBJECT_MAX_BYTES, &err);

    if (bytes &&
        strcmp(digest_of(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)).hex, name) == 0)
        return TAKE(bytes);
    log_warn(LOOSE "/%s is not packed: %s", name,
             bytes ? "it does not match its digest" : err.message);
    return NULL;
}

/* Packs some of `names`, from `*next` on. A file goes only once its pack is on disk. */
static int pack_batch(struct store *store, int dir, const GPtrArray *names, guint *next,
                      struct error *err)
{
    AUTO(object_writer_freep) struct object_writer *writer = object_writer_new_unlimited(store);
    g_autoptr(GPtrArray) packed = g_ptr_array_new();
    uint64_t added = 0;

    for (size_t bytes = 0; *next < names->len && bytes < BATCH_BYTES; ++*next) {
        g_autoptr(GBytes) object = read_loose(dir, names->pdata[*next]);
        struct digest digest;

        if (!object)
            continue;
        if (object_writer_put(writer, g_bytes_get_data(object, NULL), g_bytes_get_size(object),
                              &digest, err) < 0)
            return -1;
        bytes += g_bytes_get_size(object);
        g_ptr_array_add(packed, names->pdata[*next]);
    }
    if (object_writer_finish(writer, &added, err) < 0)
        return -1;
    for (guint i = 0; i < packed->len; i++)
        if (dir_remove(dir, packed->pdata[i], err) < 0)
            return -1;
    return 0;
}

static int pack_loose_objects(struct store *store, struct error *err)
{
    AUTO(closep) int dir = dir_open(store->home->dir, LOOSE, err);

    if (dir < 0)
        return err->errnum == ENOENT ? 0 : -1;

    /* Format 1 did not sync the layers of boot snapshots, and new snapshots share those. */
    if (syncfs(store->home->layers) < 0)
        return error_sys(err, errno, "sync the store");

    g_autoptr(GPtrArray) names = remove_unfinished(dir, err) < 0 ? NULL : dir_list(dir, err);
    if (!names)
        return -1;
    log_info("packing %u objects of format 1", names->len);
    for (guint next = 0; next < names->len;)
        if (pack_batch(store, dir, names, &next, err) < 0)
            return -1;
    unlinkat(store->home->dir, LOOSE, AT_REMOVEDIR);
    return 0;
}

int recover_store(struct store *store, struct error *err)
{
    const struct home *home = store->home;

    if (remove_unfinished(home->packs, err) < 0 || remove_unfinished(home->layers, err) < 0 ||
        remove_unfinished(home->manifests, err) < 0 || disks_recount_links(home, err) < 0 ||
        index_new_packs(store, err) < 0)
        return error_wrap(err, "open the store");
    if (pack_loose_objects(store, err) < 0)
        return error_wrap(err, "convert the store from format 1, which the next daemon continues");
    return 0;
}
