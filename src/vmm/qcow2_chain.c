/*
 * The top layer only grows, so each of its clusters has one reference. A discarded cluster becomes
 * a hole, and keeps its place for the next write. Its tables are changed in memory, and are written
 * only after the data that they point to is on disk. Otherwise a power cut could leave an entry
 * that hides the lower layers' data behind a cluster that was never written.
 */
#include "vmm/qcow2_chain.h"

#include "base/io.h"
#include "vmm/qcow2.h"

#include <endian.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#define CLUSTER QCOW2_CLUSTER_BYTES
#define ENTRIES QCOW2_TABLE_ENTRIES
#define REFCOUNTS_PER_BLOCK (CLUSTER / 2)

#define ENTRY_OFFSET UINT64_C(0x00fffffffffffe00)
#define ENTRY_ONE_REFERENCE (UINT64_C(1) << 63)
#define ENTRY_COMPRESSED (UINT64_C(1) << 62)
#define ENTRY_ZEROS UINT64_C(1)

enum { L1_POSITION_OFFSET = 40, MERGE_STEP_CLUSTERS = 64 };

/* An L2 table, which maps ENTRIES clusters of the disk. */
struct table {
    uint64_t position; /* In the file, or 0 if the layer has no such table. */
    uint64_t *entries; /* Big-endian. NULL until first used. */
    bool dirty;
};

struct layer {
    int fd;
    struct table *tables; /* NULL for the raw file. */
};

struct qcow2_chain {
    uint64_t size;
    size_t table_count;
    uint64_t end; /* Where the top layer's next cluster goes. */
    bool unflushed;
    int sync_errnum; /* Linux reports lost writes only once, and no later flush may hide them. */
    uint8_t buffer[CLUSTER];
    int count;
    struct layer layers[];
};

/* Where a cluster of the disk is. */
struct place {
    int layer;
    bool zeros;
    uint64_t position;
};

/* Bytes beyond the end of the file read as zeros. */
static int read_padded(int fd, uint64_t position, void *data, size_t size)
{
    ssize_t count = io_pread_all(fd, data, size, (off_t)position);

    if (count < 0)
        return -1;
    memset((char *)data + count, 0, size - (size_t)count);
    return 0;
}

static int read_l1(struct qcow2_chain *chain, struct layer *layer)
{
    uint64_t entry;

    layer->tables = calloc(chain->table_count, sizeof(*layer->tables));
    if (!layer->tables || read_padded(layer->fd, L1_POSITION_OFFSET, &entry, sizeof(entry)) < 0 ||
        read_padded(layer->fd, be64toh(entry) & ENTRY_OFFSET, chain->buffer,
                    chain->table_count * sizeof(entry)) < 0)
        return -1;
    for (size_t i = 0; i < chain->table_count; i++) {
        memcpy(&entry, chain->buffer + i * sizeof(entry), sizeof(entry));
        layer->tables[i].position = be64toh(entry) & ENTRY_OFFSET;
    }
    return 0;
}

static int load_layers(struct qcow2_chain *chain, struct error *err)
{
    off_t size = lseek(chain->layers[0].fd, 0, SEEK_END);
    off_t end = lseek(chain->layers[chain->count - 1].fd, 0, SEEK_END);

    if (size <= 0 || end < 0 || (uint64_t)size > ENTRIES * ENTRIES * CLUSTER)
        return error_set(err, ERROR_DAMAGED, "the disk has an impossible size");
    chain->size = (uint64_t)size;
    chain->table_count = howmany(chain->size, ENTRIES * CLUSTER);
    chain->end = roundup((uint64_t)end, CLUSTER);
    for (int i = 1; i < chain->count; i++) {
        if (qcow2_check(chain->layers[i].fd, chain->size, err) < 0)
            return error_wrap(err, "disk layer %d", i);
        if (read_l1(chain, &chain->layers[i]) < 0)
            return error_sys(err, errno, "read disk layer %d", i);
    }
    return 0;
}

struct qcow2_chain *qcow2_chain_open(const int *fds, int count, struct error *err)
{
    AUTO(qcow2_chain_closep)
    struct qcow2_chain *chain = calloc(1, sizeof(*chain) + (size_t)count * sizeof(struct layer));

    if (!chain)
        abort();
    for (; chain->count < count; chain->count++)
        chain->layers[chain->count].fd = fds[chain->count];
    return load_layers(chain, err) < 0 ? NULL : TAKE(chain);
}

void qcow2_chain_close(struct qcow2_chain *chain)
{
    for (struct layer *layer = chain->layers; layer < chain->layers + chain->count; layer++) {
        for (size_t i = 0; layer->tables && i < chain->table_count; i++)
            free(layer->tables[i].entries);
        free(layer->tables);
        closep(&layer->fd);
    }
    free(chain);
}

uint64_t qcow2_chain_size(const struct qcow2_chain *chain)
{
    return chain->size;
}

static struct layer *top(struct qcow2_chain *chain)
{
    return &chain->layers[chain->count - 1];
}

static struct table *table_for(const struct layer *layer, uint64_t offset)
{
    return &layer->tables[offset / CLUSTER / ENTRIES];
}

static int load_table(const struct layer *layer, struct table *table)
{
    if (table->entries)
        return 0;

    AUTO(freep) uint64_t *entries = malloc(CLUSTER);
    if (!entries || read_padded(layer->fd, table->position, entries, CLUSTER) < 0)
        return -1;
    table->entries = TAKE(entries);
    return 0;
}

/* Finds the cluster that contains `offset`, in the highest layer that has it. */
static int locate(struct qcow2_chain *chain, uint64_t offset, struct place *place)
{
    for (int i = chain->count - 1; i > 0; i--) {
        struct table *table = table_for(&chain->layers[i], offset);

        if (!table->position)
            continue;
        if (load_table(&chain->layers[i], table) < 0)
            return -1;

        uint64_t entry = be64toh(table->entries[offset / CLUSTER % ENTRIES]);
        if (entry & ENTRY_COMPRESSED) {
            errno = EUCLEAN; /* ramet never compresses a layer */
            return -1;
        }
        if (entry & (ENTRY_ZEROS | ENTRY_OFFSET)) {
            *place = (struct place){ i, entry & ENTRY_ZEROS, entry & ENTRY_OFFSET };
            return 0;
        }
    }
    *place = (struct place){ .position = offset - offset % CLUSTER };
    return 0;
}

static int read_place(const struct qcow2_chain *chain, struct place place, uint64_t within,
                      void *data, size_t size)
{
    if (!place.zeros)
        return read_padded(chain->layers[place.layer].fd, place.position + within, data, size);
    memset(data, 0, size);
    return 0;
}

int qcow2_chain_read(struct qcow2_chain *chain, uint64_t offset, void *data, size_t size)
{
    struct place place;

    for (size_t done = 0, part; done < size; done += part, offset += part) {
        part = MIN(size - done, CLUSTER - offset % CLUSTER);
        if (locate(chain, offset, &place) < 0 ||
            read_place(chain, place, offset % CLUSTER, (char *)data + done, part) < 0)
            return -1;
    }
    return 0;
}

static int write_entry(int fd, uint64_t table, uint64_t index, uint64_t value)
{
    uint64_t entry = htobe64(value);

    return io_pwrite_all(fd, &entry, sizeof(entry), (off_t)(table + index * sizeof(entry)));
}

/* Each block of reference counts but the first lies in the first cluster that it counts. */
static int append_cluster(struct qcow2_chain *chain, uint64_t *position)
{
    int fd = top(chain)->fd;
    uint64_t within;

    chain->unflushed = true;
    do {
        uint64_t block = chain->end / CLUSTER / REFCOUNTS_PER_BLOCK;
        uint64_t counts = (block ? block * REFCOUNTS_PER_BLOCK : QCOW2_REFCOUNT_BLOCK) * CLUSTER;

        within = chain->end / CLUSTER % REFCOUNTS_PER_BLOCK;
        if (io_pwrite_all(fd, "\0\1", 2, (off_t)(counts + 2 * within)) < 0 ||
            (within == 0 && write_entry(fd, QCOW2_REFCOUNT_TABLE * CLUSTER, block, counts) < 0))
            return -1;
        *position = chain->end;
        chain->end += CLUSTER;
    } while (within == 0);
    return 0;
}

/*
 * A new table and its place in the L1 table are written out empty, so that a full host disk fails
 * this write and not a flush.
 */
static int set_entry(struct qcow2_chain *chain, uint64_t offset, uint64_t entry)
{
    struct layer *layer = top(chain);
    struct table *table = table_for(layer, offset);
    uint64_t position;

    if (!table->position) {
        AUTO(freep) uint64_t *entries = calloc(1, CLUSTER);

        if (!entries || append_cluster(chain, &position) < 0 ||
            io_pwrite_all(layer->fd, entries, CLUSTER, (off_t)position) < 0 ||
            write_entry(layer->fd, QCOW2_L1_TABLE * CLUSTER, offset / CLUSTER / ENTRIES, 0) < 0)
            return -1;
        *table = (struct table){ position, TAKE(entries), false };
    }
    if (load_table(layer, table) < 0)
        return -1;
    table->entries[offset / CLUSTER % ENTRIES] = htobe64(entry);
    table->dirty = chain->unflushed = true;
    return 0;
}

/* Gives the top layer the cluster at `offset`: the old one in `from`, with `data` written over it.
 */
static int copy_up(struct qcow2_chain *chain, struct place from, uint64_t offset, const void *data,
                   size_t size)
{
    uint64_t position = from.layer == chain->count - 1 ? from.position : 0;

    if (size < CLUSTER && read_place(chain, from, 0, chain->buffer, CLUSTER) < 0)
        return -1;
    if (size > 0)
        memcpy(chain->buffer + offset % CLUSTER, data, size);
    if ((!position && append_cluster(chain, &position) < 0) ||
        io_pwrite_all(top(chain)->fd, chain->buffer, CLUSTER, (off_t)position) < 0)
        return -1;
    return set_entry(chain, offset, position | ENTRY_ONE_REFERENCE);
}

int qcow2_chain_write(struct qcow2_chain *chain, uint64_t offset, const void *data, size_t size)
{
    struct place place;

    chain->unflushed = true;
    for (size_t done = 0, part; done < size; done += part, offset += part) {
        const char *bytes = (const char *)data + done;

        part = MIN(size - done, CLUSTER - offset % CLUSTER);
        if (locate(chain, offset, &place) < 0)
            return -1;

        bool in_top = place.layer == chain->count - 1 && !place.zeros;
        if (in_top ? io_pwrite_all(top(chain)->fd, bytes, part,
                                   (off_t)(place.position + offset % CLUSTER))
                   : copy_up(chain, place, offset, bytes, part))
            return -1;
    }
    return 0;
}

static int sync_top(struct qcow2_chain *chain)
{
    if (!chain->sync_errnum && fdatasync(top(chain)->fd) < 0)
        chain->sync_errnum = errno;
    errno = chain->sync_errnum;
    return chain->sync_errnum ? -1 : 0;
}

int qcow2_chain_flush(struct qcow2_chain *chain)
{
    struct layer *layer = top(chain);
    bool wrote = false;

    if (!chain->unflushed)
        return 0;
    if (sync_top(chain) < 0)
        return -1;
    for (size_t i = 0; layer->tables && i < chain->table_count; i++) {
        const struct table *table = &layer->tables[i];

        if (table->dirty &&
            (io_pwrite_all(layer->fd, table->entries, CLUSTER, (off_t)table->position) < 0 ||
             write_entry(layer->fd, QCOW2_L1_TABLE * CLUSTER, i,
                         table->position | ENTRY_ONE_REFERENCE) < 0))
            return -1;
        wrote |= table->dirty;
    }
    if (wrote && sync_top(chain) < 0)
        return -1;
    for (size_t i = 0; wrote && i < chain->table_count; i++)
        layer->tables[i].dirty = false;
    chain->unflushed = false;
    return 0;
}

/* Returns the first offset from `offset` on for which a layer above `base` has a table. */
static uint64_t skip_unmapped(const struct qcow2_chain *chain, int base, uint64_t offset)
{
    for (; offset < chain->size; offset = roundup(offset + 1, ENTRIES * CLUSTER))
        for (int i = base + 1; i < chain->count; i++)
            if (table_for(&chain->layers[i], offset)->position)
                return offset;
    return chain->size;
}

/* Makes the cluster at `offset`, which is in `place`, read as zeros. */
static int zero_cluster(struct qcow2_chain *chain, uint64_t offset, struct place place)
{
    bool in_top = place.layer == chain->count - 1;

    if (place.zeros)
        return 0;
    if (set_entry(chain, offset,
                  ENTRY_ZEROS | (in_top ? place.position | ENTRY_ONE_REFERENCE : 0)) < 0)
        return -1;
    /* A filesystem without holes only keeps the space. */
    if (in_top)
        fallocate(top(chain)->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)place.position,
                  CLUSTER);
    return 0;
}

int qcow2_chain_discard(struct qcow2_chain *chain, uint64_t offset, uint64_t size)
{
    struct place place;

    for (uint64_t at = roundup(offset, CLUSTER);
         (at = skip_unmapped(chain, 0, at)) + CLUSTER <= offset + size; at += CLUSTER)
        if (locate(chain, at, &place) < 0 ||
            (place.layer > 0 && zero_cluster(chain, at, place) < 0))
            return -1;
    return 0;
}

int qcow2_chain_zero(struct qcow2_chain *chain, uint64_t offset, uint64_t size)
{
    static uint8_t
        zeros[CLUSTER]; /* Never written. As a constant, it would take room in the file. */
    struct place place;

    for (uint64_t end = offset + size, part; offset < end; offset += part) {
        part = MIN(end - offset, CLUSTER - offset % CLUSTER);
        if (locate(chain, offset, &place) < 0 ||
            (part == CLUSTER || place.zeros ? zero_cluster(chain, offset, place)
                                            : qcow2_chain_write(chain, offset, zeros, part)) < 0)
            return -1;
    }
    return 0;
}

int qcow2_chain_merge(struct qcow2_chain *chain, int base, uint64_t *offset)
{
    struct place place;

    for (int copied = 0; copied < MERGE_STEP_CLUSTERS; *offset += CLUSTER) {
        if ((*offset = skip_unmapped(chain, base, *offset)) == chain->size)
            break;
        if (locate(chain, *offset, &place) < 0)
            return -1;
        if (place.layer <= base || place.layer == chain->count - 1)
            continue;
        if ((place.zeros ? set_entry(chain, *offset, ENTRY_ZEROS)
                         : copy_up(chain, place, *offset, NULL, 0)) < 0)
            return -1;
        copied++;
    }
    return 0;
}

int qcow2_chain_apply(struct qcow2_chain *chain, int raw)
{
    struct place place;

    for (uint64_t at = 0; (at = skip_unmapped(chain, 0, at)) < chain->size; at += CLUSTER) {
        size_t size = MIN(CLUSTER, chain->size - at);

        if (locate(chain, at, &place) < 0)
            return -1;
        if (place.layer == 0)
            continue;
        if (place.zeros
                ? fallocate(raw, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)at, (off_t)size)
                : read_place(chain, place, 0, chain->buffer, size) ||
                      io_pwrite_all(raw, chain->buffer, size, (off_t)at))
            return -1;
    }
    return 0;
}
