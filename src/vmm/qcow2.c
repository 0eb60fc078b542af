/* The format is described in QEMU's docs/interop/qcow2.txt. */
#include "vmm/qcow2.h"

#include "base/io.h"
#include "base/scope.h"
#include "proto/frame.h"

#include <fcntl.h>
#include <glib.h>

#define CLUSTER_BYTES (UINT64_C(1) << CLUSTER_BITS)
#define TABLE_ENTRIES (CLUSTER_BYTES / 8)

#define ENTRY_OFFSET UINT64_C(0x00fffffffffffe00)
#define ENTRY_COMPRESSED (UINT64_C(1) << 62)
#define ENTRY_ZEROS UINT64_C(1)

enum {
    CLUSTER_BITS = 16,
    HEADER_BYTES = 104,
    L1_POSITION_OFFSET = 40,
    SNAPSHOT_COUNT_OFFSET = 60,
    REFCOUNT_ORDER = 4, /* 16-bit counts */
};

/* The first clusters of a new image, in order. */
enum { HEADER, REFCOUNT_TABLE, REFCOUNT_BLOCK, L1_TABLE, CLUSTER_COUNT };

int qcow2_format(int fd, uint64_t size, struct error *err)
{
    const uint64_t bytes_per_l1_entry = TABLE_ENTRIES * CLUSTER_BYTES;
    uint64_t l1_entries = (size + bytes_per_l1_entry - 1) / bytes_per_l1_entry;
    AUTO(writer_clear) struct writer header = { 0 };
    AUTO(writer_clear) struct writer table = { 0 };
    AUTO(writer_clear) struct writer counts = { 0 };

    if (l1_entries > TABLE_ENTRIES)
        return error_set(err, ERROR_LIMIT, "a disk of %lu bytes is too large", size);

    put_raw(&header, "QFI\xfb", 4);
    put_u32(&header, 3); /* version */
    put_u64(&header, 0); /* the backing file's name: offset and length */
    put_u32(&header, 0);
    put_u32(&header, CLUSTER_BITS);
    put_u64(&header, size);
    put_u32(&header, 0); /* no encryption */
    put_u32(&header, (uint32_t)l1_entries);
    put_u64(&header, L1_TABLE * CLUSTER_BYTES);
    put_u64(&header, REFCOUNT_TABLE * CLUSTER_BYTES);
    put_u32(&header, 1); /* clusters in the refcount table */
    put_u32(&header, 0); /* internal snapshots: count and offset */
    put_u64(&header, 0);
    for (int i = 0; i < 3; i++)
        put_u64(&header, 0); /* incompatible, compatible and autoclear features */
    put_u32(&header, REFCOUNT_ORDER);
    put_u32(&header, HEADER_BYTES);

    put_u64(&table, REFCOUNT_BLOCK * CLUSTER_BYTES);
    for (int i = 0; i < CLUSTER_COUNT; i++)
        put_raw(&counts, "\0\1", 2);

    if (io_pwrite_all(fd, header.data, header.size, HEADER) < 0 ||
        io_pwrite_all(fd, table.data, table.size, REFCOUNT_TABLE * CLUSTER_BYTES) < 0 ||
        io_pwrite_all(fd, counts.data, counts.size, REFCOUNT_BLOCK * CLUSTER_BYTES) < 0 ||
        ftruncate(fd, CLUSTER_COUNT * CLUSTER_BYTES) < 0)
        return error_sys(err, errno, "create a disk layer");
    return 0;
}

bool qcow2_is_empty(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);

    return size >= 0 && (uint64_t)size <= CLUSTER_COUNT * CLUSTER_BYTES;
}

int qcow2_check(int fd, uint64_t size, struct error *err)
{
    uint8_t bytes[HEADER_BYTES];
    struct reader header = { .data = bytes, .size = sizeof(bytes) };

    if (io_pread_all(fd, bytes, sizeof(bytes), 0) != sizeof(bytes) ||
        get_u64(&header) != UINT64_C(0x514649fb00000003))
        return error_set(err, ERROR_DAMAGED, "it is no qcow2 file of version 3");

    /* The header may name a backing file, because QEMU is always told which to use instead. */
    get_u64(&header);
    get_u32(&header);
    if (get_u32(&header) != CLUSTER_BITS || get_u64(&header) != size)
        return error_set(err, ERROR_DAMAGED, "its qcow2 header has the wrong sizes");

    uint32_t encryption = get_u32(&header);
    header = (struct reader){ .data = bytes + SNAPSHOT_COUNT_OFFSET,
                              .size = sizeof(bytes) - SNAPSHOT_COUNT_OFFSET };
    uint32_t snapshots = get_u32(&header);
    get_u64(&header);
    /* An external data file, which can be any path on the host, is an incompatible feature. */
    if (encryption || snapshots || get_u64(&header))
        return error_set(err, ERROR_DAMAGED,
                         "its qcow2 header asks for features that ramet never uses");
    return 0;
}

/* Bytes beyond the end of the file read as zeros. */
static int read_cluster(int fd, uint64_t offset, void *cluster, struct error *err)
{
    ssize_t count = io_pread_all(fd, cluster, CLUSTER_BYTES, (off_t)offset);

    if (count < 0)
        return error_sys(err, errno, "read a disk layer");
    memset((char *)cluster + count, 0, CLUSTER_BYTES - (size_t)count);
    return 0;
}

static int apply_entry(int fd, uint64_t entry, int raw, uint64_t at, void *buffer,
                       struct error *err)
{
    int result = 0;

    if (entry & ENTRY_COMPRESSED)
        return error_set(err, ERROR_DAMAGED, "a disk layer is compressed, which ramet never does");
    if (entry & ENTRY_ZEROS) {
        result =
            fallocate(raw, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)at, CLUSTER_BYTES);
    } else if (entry & ENTRY_OFFSET) {
        if (read_cluster(fd, entry & ENTRY_OFFSET, buffer, err) < 0)
            return -1;
        result = io_pwrite_all(raw, buffer, CLUSTER_BYTES, (off_t)at);
    }
    return result < 0 ? error_sys(err, errno, "write the disk") : 0;
}

int qcow2_apply(int fd, int raw, struct error *err)
{
    uint64_t size = (uint64_t)lseek(raw, 0, SEEK_END);
    g_autofree uint64_t *l1 = g_malloc(CLUSTER_BYTES);
    g_autofree uint64_t *l2 = g_malloc(CLUSTER_BYTES);
    g_autofree uint64_t *buffer = g_malloc(CLUSTER_BYTES);
    uint64_t clusters = MIN(size / CLUSTER_BYTES, TABLE_ENTRIES * TABLE_ENTRIES);

    if (qcow2_check(fd, size, err) < 0 || read_cluster(fd, 0, buffer, err) < 0 ||
        read_cluster(fd, GUINT64_FROM_BE(buffer[L1_POSITION_OFFSET / 8]) & ENTRY_OFFSET, l1, err) <
            0)
        return -1;
    for (uint64_t first = 0; first < clusters; first += TABLE_ENTRIES) {
        uint64_t table = GUINT64_FROM_BE(l1[first / TABLE_ENTRIES]) & ENTRY_OFFSET;

        if (table && read_cluster(fd, table, l2, err) < 0)
            return -1;
        for (uint64_t i = 0; table && i < MIN(TABLE_ENTRIES, clusters - first); i++)
            if (apply_entry(fd, GUINT64_FROM_BE(l2[i]), raw, (first + i) * CLUSTER_BYTES, buffer,
                            err) < 0)
                return -1;
    }
    return 0;
}
