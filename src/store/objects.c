#include "store/objects.h"

#include "base/file.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/text.h"

#include <fcntl.h>

enum {
    PACK_BYTES = 64 * 1024 * 1024,
    PACK_ENTRIES = 16 * 1024,
    WRITEBACK_BYTES = 4 * 1024 * 1024,
};

/* Fills `stored` with entry.length bytes, and `data` with entry.size checked bytes. */
static int read_at(struct store *store, const struct pack_location *location, void *stored,
                   void *data, struct error *err)
{
    const struct pack_entry *entry = &location->entry;
    const char *pack = location->pack.hex;

    if (!*pack)
        return error_set(err, ERROR_DAMAGED, "object %s is missing", entry->digest.hex);

    AUTO(closep) int fd = openat(store->home->packs, pack, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const struct file_identity identity =
        fd < 0 ? (struct file_identity){ 0 } : file_identity_at(fd, "");
    ssize_t count = fd < 0 ? -1 : io_pread_all(fd, stored, entry->length, entry->offset);
    int failure = count < 0 ? errno : 0;

    if (count == entry->length && pack_decode(entry, stored, data)) {
        checked_objects_add(store->checked_objects, pack, &identity, entry);
        return 0;
    }
    checked_objects_forget(store->checked_objects, pack);
    if (failure && failure != ENOENT)
        return error_sys(err, failure, "read packs/%s", pack);
    return error_set(err, ERROR_DAMAGED, "object %s in packs/%s %s", entry->digest.hex, pack,
                     count < 0               ? "is missing"
                     : count < entry->length ? "is truncated"
                                             : "does not match its digest");
}

/* Returns the object, and sets `*stored` to its stored form if `stored` is not NULL. */
static GBytes *get_at(struct store *store, const struct pack_location *location, GBytes **stored,
                      struct error *err)
{
    g_autofree void *bytes = g_malloc(location->entry.length);
    g_autofree void *data = g_malloc(location->entry.size);

    if (read_at(store, location, bytes, data, err) < 0)
        return NULL;
    if (stored)
        *stored = g_bytes_new_take(TAKE(bytes), location->entry.length);
    return g_bytes_new_take(TAKE(data), location->entry.size);
}

/* Two threads may mend one object at once, and then its first new copy is freed under a reader. */
static GBytes *get(struct store *store, const char *digest, GBytes **stored, struct error *err)
{
    struct pack_location location = { .entry.digest = digest_from_text(digest) };

    for (bool first = true;; first = false) {
        struct digest before = location.pack;

        if (pack_index_find(store->index, &location, 1, err) < 0 ||
            (!first && strcmp(before.hex, location.pack.hex) == 0))
            return NULL;

        GBytes *object = get_at(store, &location, stored, err);
        if (object)
            return object;
    }
}

bool objects_is_whole(struct store *store, const struct pack_location *location)
{
    struct error ignored;
    g_autoptr(GBytes) object = get_at(store, location, NULL, &ignored);

    return object;
}

GBytes *objects_get_cached(struct store *store, const char *digest, struct error *err)
{
    return get(store, digest, NULL, err);
}

GBytes *objects_get(struct store *store, const char *digest, struct error *err)
{
    GBytes *object = objects_get_cached(store, digest, err);

    return !object && store_repair(store, STORED_OBJECT, digest, err)
               ? objects_get_cached(store, digest, err)
               : object;
}

GBytes *objects_get_stored(struct store *store, const char *digest, struct error *err)
{
    GBytes *stored = NULL;
    g_autoptr(GBytes) object = get(store, digest, &stored, err);

    return object ? stored : NULL;
}

int objects_read(struct store *store, const struct pack_location *location, void *data, size_t size,
                 struct error *err)
{
    const struct pack_entry *entry = &location->entry;
    g_autofree void *frame = entry->length < entry->size ? g_malloc(entry->length) : NULL;

    if (entry->size == size && read_at(store, location, frame ? frame : data, data, err) == 0)
        return 0;

    g_autoptr(GBytes) object = objects_get_cached(store, entry->digest.hex, err);
    if (!object)
        return -1;
    if (g_bytes_get_size(object) != size)
        return error_set(err, ERROR_DAMAGED, "object %s has %zu bytes and not %zu",
                         entry->digest.hex, g_bytes_get_size(object), size);
    memcpy(data, g_bytes_get_data(object, NULL), size);
    return 0;
}

GArray *objects_locate(struct store *store, GHashTable *digests, struct error *err)
{
    g_autoptr(GArray) locations = g_array_new(FALSE, FALSE, sizeof(struct pack_location));
    GHashTableIter each;
    void *digest;

    for (g_hash_table_iter_init(&each, digests); g_hash_table_iter_next(&each, &digest, NULL);) {
        const struct pack_location location = { .entry.digest = digest_from_text(digest) };

        g_array_append_val(locations, location);
    }
    if (pack_index_find(store->index, (struct pack_location *)locations->data, locations->len,
                        err) < 0)
        return NULL;
    return TAKE(locations);
}

/* A pack that is being written. */
struct draft {
    int dir;
    int fd;
    char *name;
    char *temporary; /* NULL once the index has the pack */
    GArray *entries;
    GHashTable *replacing;
    uint32_t size;
};

struct object_writer {
    struct store *store;
    struct pin_set *pins; /* borrowed from the scope, or NULL */
    bool unlimited;
    GMutex lock; /* guards the fields below */
    GHashTable *seen;
    struct draft *draft;
    uint64_t added;
};

static void draft_free(struct draft *draft)
{
    if (draft->temporary) {
        unlinkat(draft->dir, draft->temporary, 0);
        unlinkat(draft->dir, draft->name, 0);
    }
    closep(&draft->fd);
    g_free(draft->name);
    g_free(draft->temporary);
    g_array_unref(draft->entries);
    g_hash_table_unref(draft->replacing);
    g_free(draft);
}

DEFINE_CLEANUP(struct draft *, draft_free)

static struct draft *draft_new(int dir, struct error *err)
{
    AUTO(draft_freep) struct draft *draft = g_new0(struct draft, 1);

    draft->dir = dir;
    draft->name = text_random_hex(BLAKE3_OUT_LEN);
    draft->temporary = g_strconcat(draft->name, PACK_UNFINISHED, NULL);
    draft->entries = g_array_new(FALSE, FALSE, sizeof(struct pack_entry));
    draft->replacing = digest_set_new();
    draft->fd = file_create(dir, draft->temporary, err);
    return draft->fd < 0 ? NULL : TAKE(draft);
}

static int draft_append(struct draft *draft, struct pack_entry entry, const void *stored,
                        struct error *err)
{
    entry.offset = draft->size;
    if (io_pwrite_all(draft->fd, stored, entry.length, entry.offset) < 0)
        return error_sys(err, errno, "write a pack");
    g_array_append_val(draft->entries, entry);
    draft->size += entry.length;

    /* The disk works while the rest is hashed, so that the last sync has little to wait for. */
    if (draft->size / WRITEBACK_BYTES > entry.offset / WRITEBACK_BYTES)
        sync_file_range(draft->fd, 0, (off_t)(draft->size / WRITEBACK_BYTES) * WRITEBACK_BYTES,
                        SYNC_FILE_RANGE_WRITE);
    return 0;
}

/* The pack is synced before the index has it, so whoever finds an object there can rely on it. */
static int draft_finish(struct draft *draft, struct store *store, struct error *err)
{
    AUTO(writer_clear) struct writer table = { 0 };

    pack_put_table(&table, draft->entries);
    if (io_pwrite_all(draft->fd, table.data, table.size, draft->size) < 0 || fsync(draft->fd) < 0 ||
        renameat(draft->dir, draft->temporary, draft->dir, draft->name) < 0 ||
        fsync(draft->dir) < 0)
        return error_sys(err, errno, "write a pack");

    const struct file_identity identity = file_identity_at(draft->fd, "");
    for (guint i = 0; i < draft->entries->len; i++)
        checked_objects_add(store->checked_objects, draft->name, &identity,
                            &g_array_index(draft->entries, struct pack_entry, i));
    if (pack_index_add_pack(store->index, draft->name, draft->entries, draft->replacing, err) < 0) {
        checked_objects_forget(store->checked_objects, draft->name);
        return -1;
    }
    g_clear_pointer(&draft->temporary, g_free);
    return 0;
}

struct object_writer *object_writer_new(struct store *store)
{
    struct object_writer *writer = g_new0(struct object_writer, 1);

    writer->store = store;
    writer->pins = store_scope_pins();
    writer->seen = digest_set_new();
    g_mutex_init(&writer->lock);
    return writer;
}

struct object_writer *object_writer_new_unlimited(struct store *store)
{
    struct object_writer *writer = object_writer_new(store);

    writer->unlimited = true;
    return writer;
}

void object_writer_free(struct object_writer *writer)
{
    g_clear_pointer(&writer->draft, draft_free);
    g_hash_table_unref(writer->seen);
    g_mutex_clear(&writer->lock);
    g_free(writer);
}

/* Hands a pack that has become full to `*full`, so that it is synced outside the lock. */
static int append_locked(struct object_writer *writer, const struct pack_entry *entry,
                         const void *stored, bool replace, struct draft **full, struct error *err)
{
    LOCKED(&writer->lock);

    if (!writer->draft)
        writer->draft = draft_new(writer->store->home->packs, err);
    if (!writer->draft || draft_append(writer->draft, *entry, stored, err) < 0)
        return -1;
    if (replace)
        g_hash_table_add(writer->draft->replacing, g_strdup(entry->digest.hex));
    writer->added += entry->length;
    if (writer->draft->size >= PACK_BYTES || writer->draft->entries->len >= PACK_ENTRIES)
        *full = TAKE(writer->draft);
    return 0;
}

static int append(struct object_writer *writer, const struct pack_entry *entry, const void *stored,
                  bool replace, struct error *err)
{
    AUTO(draft_freep) struct draft *full = NULL;

    if ((!writer->unlimited && store_reserve(writer->store, entry->length, err) < 0) ||
        append_locked(writer, entry, stored, replace, &full, err) < 0)
        return -1;
    return full ? draft_finish(full, writer->store, err) : 0;
}

static bool is_first_put(struct object_writer *writer, const char *digest)
{
    LOCKED(&writer->lock);
    return g_hash_table_add(writer->seen, g_strdup(digest));
}

bool object_writer_has(struct object_writer *writer, const char *digest)
{
    LOCKED(&writer->lock);
    return g_hash_table_contains(writer->seen, digest);
}

/* Returns false if a collection is just freeing the store's copy. */
static bool pin(const struct object_writer *writer, const char *digest)
{
    return !writer->pins || pin_set_add(writer->pins, digest);
}

int object_writer_share(struct object_writer *writer, struct pack_location *objects, size_t count,
                        struct error *err)
{
    struct store *store = writer->store;
    g_autofree bool *pinned = g_new(bool, count);
    struct file_identity identity = { 0 };
    struct digest pack = { 0 }; /* that `identity` is of */

    for (size_t i = 0; i < count; i++)
        pinned[i] = pin(writer, objects[i].entry.digest.hex);
    if (pack_index_find(store->index, objects, count, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (!objects[i].pack.hex[0])
            continue;
        if (strcmp(pack.hex, objects[i].pack.hex) != 0) {
            pack = objects[i].pack;
            identity = file_identity_at(store->home->packs, pack.hex);
        }
        if (!pinned[i] ||
            !checked_objects_has(store->checked_objects, pack.hex, &identity, &objects[i].entry))
            objects[i].pack = (struct digest){ 0 };
    }
    return 0;
}

static bool is_known_whole(struct store *store, const struct pack_location *location)
{
    const struct file_identity identity = file_identity_at(store->home->packs, location->pack.hex);

    return checked_objects_has(store->checked_objects, location->pack.hex, &identity,
                               &location->entry);
}

int object_writer_put(struct object_writer *writer, const void *data, size_t size,
                      struct digest *digest, struct error *err)
{
    if (size > OBJECT_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "an object of %zu bytes is over the limit of %d", size,
                         OBJECT_MAX_BYTES);
    *digest = digest_of(data, size);
    if (!is_first_put(writer, digest->hex))
        return 0;

    struct pack_location old = { .entry.digest = *digest };
    bool condemned = !pin(writer, digest->hex);
    if (pack_index_find(writer->store->index, &old, 1, err) < 0)
        return -1;
    /* A copy must have been checked lately to be shared, so that old damage cannot spoil a new
     * snapshot. */
    if (!condemned && old.pack.hex[0] &&
        (is_known_whole(writer->store, &old) || objects_is_whole(writer->store, &old)))
        return 0;

    g_autoptr(GBytes) stored = pack_encode(data, size);
    const struct pack_entry entry = { .digest = *digest,
                                      .length = (uint32_t)g_bytes_get_size(stored),
                                      .size = (uint32_t)size };
    return append(writer, &entry, g_bytes_get_data(stored, NULL), old.pack.hex[0], err);
}

int object_writer_replace(struct object_writer *writer, const struct pack_entry *entry,
                          const void *stored, struct error *err)
{
    if (!is_first_put(writer, entry->digest.hex))
        return 0;
    pin(writer, entry->digest.hex);
    return append(writer, entry, stored, true, err);
}

int object_writer_finish(struct object_writer *writer, uint64_t *added, struct error *err)
{
    AUTO(draft_freep) struct draft *last = TAKE(writer->draft);

    if (last && draft_finish(last, writer->store, err) < 0)
        return -1;
    *added += writer->added;
    writer->added = 0;
    return 0;
}
