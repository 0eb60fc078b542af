/* The format is described in QEMU's docs/interop/qcow2.txt. */
#include "vmm/qcow2.h"

#include "base/io.h"
#include "base/scope.h"
#include "proto/frame.h"

enum {
    HEADER_BYTES = 104,
    SNAPSHOT_COUNT_OFFSET = 60,
    REFCOUNT_ORDER = 4, /* 16-bit counts */
};

int qcow2_format(int fd, uint64_t size, struct error *err)
{
    const uint64_t bytes_per_l1_entry = QCOW2_TABLE_ENTRIES * QCOW2_CLUSTER_BYTES;
    uint64_t l1_entries = (size + bytes_per_l1_entry - 1) / bytes_per_l1_entry;
    AUTO(writer_clear) struct writer header = { 0 };
    AUTO(writer_clear) struct writer table = { 0 };
    AUTO(writer_clear) struct writer counts = { 0 };

    if (l1_entries > QCOW2_TABLE_ENTRIES)
        return error_set(err, ERROR_LIMIT, "a disk of %lu bytes is too large", size);

    put_raw(&header, "QFI\xfb", 4);
    put_u32(&header, 3); /* version */
    put_u64(&header, 0); /* the backing file's name: offset and length */
    put_u32(&header, 0);
    put_u32(&header, QCOW2_CLUSTER_BITS);
    put_u64(&header, size);
    put_u32(&header, 0); /* no encryption */
    put_u32(&header, (uint32_t)l1_entries);
    put_u64(&header, QCOW2_L1_TABLE * QCOW2_CLUSTER_BYTES);
    put_u64(&header, QCOW2_REFCOUNT_TABLE * QCOW2_CLUSTER_BYTES);
    put_u32(&header, 1); /* clusters in the refcount table */
    put_u32(&header, 0); /* internal snapshots: count and offset */
    put_u64(&header, 0);
    for (int i = 0; i < 3; i++)
        put_u64(&header, 0); /* incompatible, compatible and autoclear features */
    put_u32(&header, REFCOUNT_ORDER);
    put_u32(&header, HEADER_BYTES);

    put_u64(&table, QCOW2_REFCOUNT_BLOCK * QCOW2_CLUSTER_BYTES);
    for (int i = 0; i < QCOW2_FIRST_FREE; i++)
        put_raw(&counts, "\0\1", 2);

    if (io_pwrite_all(fd, header.data, header.size, QCOW2_HEADER) < 0 ||
        io_pwrite_all(fd, table.data, table.size, QCOW2_REFCOUNT_TABLE * QCOW2_CLUSTER_BYTES) < 0 ||
        io_pwrite_all(fd, counts.data, counts.size, QCOW2_REFCOUNT_BLOCK * QCOW2_CLUSTER_BYTES) <
            0 ||
        ftruncate(fd, QCOW2_FIRST_FREE * QCOW2_CLUSTER_BYTES) < 0)
        return error_sys(err, errno, "create a disk layer");
    return 0;
}

bool qcow2_is_half_made(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);

    return size >= 0 && (uint64_t)size < QCOW2_FIRST_FREE * QCOW2_CLUSTER_BYTES;
}

bool qcow2_is_empty(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);

    return size >= 0 && (uint64_t)size <= QCOW2_FIRST_FREE * QCOW2_CLUSTER_BYTES;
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
    if (get_u32(&header) != QCOW2_CLUSTER_BITS || get_u64(&header) != size)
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
