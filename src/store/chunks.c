#include "store/chunks.h"

#include "base/parallel.h"
#include "proto/frame.h"

#include <assert.h>
#include <stdatomic.h>

enum {
    PAGE = MEMORY_PAGE_BYTES,
    WINDOW_PAGES = 16, /* part of the stored format */
    WINDOW_BYTES = WINDOW_PAGES * PAGE,
    RECORD_BYTES = 8 + BLAKE3_OUT_LEN,
};

static_assert((int)WINDOW_BYTES == (int)MEMORY_WINDOW_BYTES, "a chunk is read as one window");

struct chunk {
    uint32_t window;
    uint32_t mask;
    uint32_t origin; /* counted from 1, or 0 for none */
    struct digest digest;
    bool is_shared; /* the store has it whole, so its window need not be read */
    bool to_fetch;  /* the local copy is missing or damaged */
};

struct work {
    struct store *store;
    GArray *chunks;
    const struct memory_image *source; /* to store from */
    struct object_writer *writer;
    struct memory_image *image;      /* to load into */
    struct pack_location *locations; /* one for each chunk */
    bool may_fetch;
    atomic_bool failed;
    struct error *err; /* the first failure */
};

static void note_failure(struct work *work, const struct error *failure)
{
    if (!atomic_exchange(&work->failed, true))
        *work->err = *failure;
}

static int run(struct work *work, void (*each)(int index, void *data))
{
    parallel_for((int)work->chunks->len, (int)g_get_num_processors(), each, work);
    return work->failed ? -1 : 0;
}

static uint64_t offset_of(const struct chunk *chunk, int page)
{
    return (uint64_t)chunk->window * WINDOW_BYTES + (uint64_t)page * PAGE;
}

static size_t size_of(const struct chunk *chunk)
{
    return (size_t)__builtin_popcount(chunk->mask) * PAGE;
}

static void remember(const struct memory_image *image, const struct chunk *chunk)
{
    memory_image_remember(image, chunk->window,
                          &(struct window_digest){ (uint16_t)chunk->mask, chunk->digest });
}

/* Completes the chunks whose digests the image remembers, and which the store still has. */
static int share_unchanged(const struct work *work)
{
    g_autofree struct pack_location *objects = g_new(struct pack_location, work->chunks->len);
    g_autoptr(GPtrArray) known = g_ptr_array_new();

    for (guint i = 0; i < work->chunks->len; i++) {
        struct chunk *chunk = &g_array_index(work->chunks, struct chunk, i);
        struct window_digest recalled;

        if (!memory_image_recall(work->source, chunk->window, &recalled))
            continue;
        chunk->mask = recalled.pages;
        chunk->digest = recalled.digest;
        objects[known->len] = (struct pack_location){ .entry.digest = recalled.digest };
        g_ptr_array_add(known, chunk);
    }
    if (object_writer_share(work->writer, objects, known->len, work->err) < 0)
        return -1;
    for (guint i = 0; i < known->len; i++)
        ((struct chunk *)known->pdata[i])->is_shared = objects[i].pack.hex[0];
    return 0;
}

static void store_one(int index, void *data)
{
    struct work *work = data;
    struct chunk *chunk = &g_array_index(work->chunks, struct chunk, index);
    uint8_t pages[WINDOW_BYTES];
    struct error err;

    if (work->failed || chunk->is_shared)
        return;
    chunk->mask = 0;

    ssize_t size = memory_image_read(work->source, chunk->window, pages, &err);
    for (ssize_t page = 0; page < size / PAGE; page++) {
        if (digest_all_zero(pages + page * PAGE, PAGE))
            continue;
        memmove(pages + size_of(chunk), pages + page * PAGE, PAGE);
        chunk->mask |= 1U << page;
    }
    if (size < 0 || (chunk->mask && object_writer_put(work->writer, pages, size_of(chunk),
                                                      &chunk->digest, &err) < 0))
        note_failure(work, &err);
    else
        remember(work->source, chunk);
}

static void put_record(struct writer *records, const struct chunk *chunk)
{
    put_u32(records, chunk->window);
    put_u32(records, chunk->origin << WINDOW_PAGES | chunk->mask);
    digest_to_bytes(chunk->digest.hex, writer_extend(records, BLAKE3_OUT_LEN));
}

static uint32_t number_origin(json_t *origins, int64_t origin)
{
    uint32_t at = 0;

    if (!origins || !origin)
        return 0;
    while (at < json_array_size(origins) &&
           json_integer_value(json_array_get(origins, at)) != origin)
        at++;
    if (at == json_array_size(origins))
        json_array_append_new(origins, json_integer(origin));
    return at + 1;
}

int chunks_store(struct object_writer *writer, const struct memory_image *image,
                 struct digest *index, uint64_t *used, json_t *origins, struct error *err)
{
    g_autoptr(GArray) chunks = g_array_new(FALSE, FALSE, sizeof(struct chunk));
    AUTO(writer_clear) struct writer records = { 0 };
    struct work work = { .chunks = chunks, .source = image, .writer = writer, .err = err };

    /* Only windows in use are read, so the cost does not grow with the guest's size. */
    for (size_t window = 0; window < memory_image_windows(image); window++) {
        struct chunk chunk = { .window = (uint32_t)window };

        if (!memory_image_uses(image, window))
            continue;
        chunk.origin = number_origin(origins, memory_image_origin(image, window));
        g_array_append_val(chunks, chunk);
    }
    if (share_unchanged(&work) < 0 || run(&work, store_one) < 0)
        return -1;

    *used = 0;
    writer_extend(&records, 0);
    for (guint i = 0; i < chunks->len; i++) {
        const struct chunk *chunk = &g_array_index(chunks, struct chunk, i);
        if (chunk->mask)
            put_record(&records, chunk);
        *used += size_of(chunk);
    }
    return object_writer_put(writer, records.data, records.size, index, err);
}

/* An index may come from an imported archive, so a matching digest does not make it valid. */
static GArray *parse_index(GBytes *bytes, uint64_t memory_bytes, struct error *err)
{
    g_autoptr(GArray) chunks = g_array_new(FALSE, FALSE, sizeof(struct chunk));
    uint64_t next_window = 0;

    if (!bytes) {
        error_wrap(err, "the memory's index");
        return NULL;
    }

    const uint8_t *data = g_bytes_get_data(bytes, NULL);
    for (size_t left = g_bytes_get_size(bytes); left > 0;
         left -= RECORD_BYTES, data += RECORD_BYTES) {
        struct reader record = { .data = data, .size = left };
        struct chunk chunk = { .window = get_u32(&record) };
        uint32_t both = get_u32(&record);

        chunk.mask = both & UINT16_MAX;
        chunk.origin = both >> WINDOW_PAGES;
        if (left < RECORD_BYTES || chunk.window < next_window || chunk.mask == 0 ||
            chunk.origin > MEMORY_MAX_SEGMENTS ||
            offset_of(&chunk, (int)g_bit_storage(chunk.mask)) > memory_bytes) {
            error_set(err, ERROR_DAMAGED, "the memory's index is malformed at record %u",
                      chunks->len);
            return NULL;
        }
        chunk.digest = digest_from_bytes(record.data);
        g_array_append_val(chunks, chunk);
        next_window = (uint64_t)chunk.window + 1;
    }
    return TAKE(chunks);
}

static int place_pages(struct memory_image *image, const struct chunk *chunk, const uint8_t *pages,
                       struct error *err)
{
    for (int first = 0, end; first < WINDOW_PAGES; first = end + 1) {
        for (end = first; chunk->mask >> end & 1;)
            end++;

        size_t size = (size_t)(end - first) * PAGE;
        if (size > 0 && memory_image_write(image, offset_of(chunk, first), pages, size, err) < 0)
            return -1;
        pages += size;
    }
    remember(image, chunk);
    return 0;
}

/* The chunk is read once, into a private buffer, so the bytes placed are the bytes checked. */
static void load_one(int index, void *data)
{
    struct work *work = data;
    struct chunk *chunk = &g_array_index(work->chunks, struct chunk, index);
    uint8_t pages[WINDOW_BYTES];
    struct error err;

    if (work->failed)
        return;

    int result = objects_read(work->store, &work->locations[index], pages, size_of(chunk), &err);
    chunk->to_fetch = result < 0 && work->may_fetch && err.kind == ERROR_DAMAGED;
    if (!chunk->to_fetch &&
        (result < 0 || (work->image && place_pages(work->image, chunk, pages, &err) < 0))) {
        error_wrap(&err, "the memory at %#lx", offset_of(chunk, 0));
        note_failure(work, &err);
    }
}

static int load_all(struct work *work)
{
    g_autofree struct pack_location *locations = g_new0(struct pack_location, work->chunks->len);

    for (guint i = 0; i < work->chunks->len; i++)
        locations[i].entry.digest = g_array_index(work->chunks, struct chunk, i).digest;
    if (pack_index_find(work->store->index, locations, work->chunks->len, work->err) < 0)
        return -1;
    work->locations = locations;
    return run(work, load_one);
}

static void add_digests(const GArray *chunks, GHashTable *digests)
{
    for (guint i = 0; i < chunks->len; i++)
        g_hash_table_add(digests, g_strdup(g_array_index(chunks, struct chunk, i).digest.hex));
}

/* Fetches the chunks that could not be read, all at once, and loads them. */
static int load_rest(struct work *work)
{
    struct store_remote *remote = work->store->remote;
    g_autoptr(GArray) rest = g_array_new(FALSE, FALSE, sizeof(struct chunk));
    g_autoptr(GHashTable) digests = digest_set_new();
    struct work again = {
        .store = work->store, .chunks = rest, .image = work->image, .err = work->err
    };

    for (guint i = 0; i < work->chunks->len; i++)
        if (g_array_index(work->chunks, struct chunk, i).to_fetch)
            g_array_append_val(rest, g_array_index(work->chunks, struct chunk, i));
    if (rest->len == 0)
        return 0;
    add_digests(rest, digests);
    return remote->fetch_objects(remote, digests, work->err) < 0 ? -1 : load_all(&again);
}

/* Takes out of `chunks` those that the image can share with running VMs. */
static int share_running(GArray *chunks, const json_t *origins, struct memory_image *image,
                         struct error *err)
{
    g_autofree struct wanted_window *wanted =
        g_new0(struct wanted_window, memory_image_windows(image));
    struct chunk *all = (struct chunk *)(void *)chunks->data;
    guint kept = 0;

    for (guint i = 0; i < chunks->len; i++)
        wanted[all[i].window] = (struct wanted_window){
            { (uint16_t)all[i].mask, all[i].digest },
            all[i].origin ? json_integer_value(json_array_get(origins, all[i].origin - 1)) : 0
        };
    if (memory_image_share(image, wanted, err) < 0)
        return -1;
    for (guint i = 0; i < chunks->len; i++)
        if (!memory_image_uses(image, all[i].window))
            all[kept++] = all[i];
    g_array_set_size(chunks, kept);
    return 0;
}

static int load(struct store *store, const char *index, uint64_t memory_bytes,
                struct memory_image *image, const json_t *origins, struct error *err)
{
    g_autoptr(GBytes) bytes = objects_get(store, index, err);
    g_autoptr(GArray) chunks = parse_index(bytes, memory_bytes, err);
    struct work work = {
        .store = store, .chunks = chunks, .image = image, .may_fetch = store->remote, .err = err
    };

    if (!chunks || (origins && share_running(chunks, origins, image, err) < 0))
        return -1;
    return load_all(&work) < 0 ? -1 : load_rest(&work);
}

int chunks_load(struct store *store, const char *index, uint64_t memory_bytes,
                struct memory_image *image, struct error *err)
{
    return load(store, index, memory_bytes, image, NULL, err);
}

int chunks_load_sharing(struct store *store, const char *index, const json_t *origins,
                        struct memory_image *image, struct error *err)
{
    return load(store, index, memory_image_size(image), image, origins, err);
}

int chunks_list_index(GBytes *index, GHashTable *digests, struct error *err)
{
    g_autoptr(GArray) chunks = parse_index(index, UINT64_MAX, err);

    if (chunks)
        add_digests(chunks, digests);
    return chunks ? 0 : -1;
}
