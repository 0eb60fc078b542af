#include "guest/agent/generators/patches.h"

#include "base/scope.h"

#include <string.h>
#include <sys/uio.h>

enum { BATCH_WRITES = 128, BATCH_BYTES = 64 * 1024 };

/* One queued write. If it has data, the data follows the record. */
struct record {
    uint64_t address;
    patch_renewer *renew;
    size_t size;
    bool has_data;
    uint64_t second_address; /* unless this is 0, the second half of the bytes goes here */
};

/* Writes that go to the process in one call. */
struct batch {
    struct iovec targets[BATCH_WRITES];
    size_t count;
    struct writer bytes;
};

void patches_add(struct patches *patches, uint64_t address, const void *data, size_t size,
                 patch_renewer *renew)
{
    const struct record record = { address, renew, size, data != NULL, 0 };

    put_raw(&patches->records, &record, sizeof(record));
    if (data)
        put_raw(&patches->records, data, size);
}

void patches_add_pair(struct patches *patches, uint64_t first, uint64_t second, size_t size,
                      patch_renewer *renew)
{
    const struct record record = { first, renew, size, false, second };

    put_raw(&patches->records, &record, sizeof(record));
}

static void wipe(struct writer *writer)
{
    if (writer->data)
        explicit_bzero(writer->data, writer->size);
    writer_clear(writer);
}

/* The buffer is wiped, so that the next capture has the new states only in their own processes. */
static void batch_clear(struct batch *batch)
{
    wipe(&batch->bytes);
}

static int flush(struct batch *batch, pid_t pid)
{
    const struct iovec source = { batch->bytes.data, batch->bytes.size };
    ssize_t count = process_vm_writev(pid, &source, 1, batch->targets, batch->count, 0);

    errno = count < 0 ? errno : EFAULT;
    explicit_bzero(source.iov_base, source.iov_len);
    batch->count = batch->bytes.size = 0;
    return count == (ssize_t)source.iov_len ? 0 : -1;
}

int patches_apply(const struct patches *patches, pid_t pid)
{
    AUTO(batch_clear) struct batch batch = { .count = 0 };

    for (size_t at = 0; at < patches->records.size;) {
        struct record record;

        memcpy(&record, patches->records.data + at, sizeof(record));
        at += sizeof(record);

        /* A renewer may cast its bytes to a struct, so they go at the aligned start. */
        if (record.has_data && record.renew && batch.count > 0 && flush(&batch, pid) < 0)
            return -1;

        uint8_t *bytes = writer_extend(&batch.bytes, record.size);
        if (record.has_data) {
            memcpy(bytes, patches->records.data + at, record.size);
            at += record.size;
        }
        if (record.renew)
            record.renew(bytes, record.size);

        size_t size = record.second_address ? record.size / 2 : record.size;
        batch.targets[batch.count++] = (struct iovec){ (void *)record.address, size };
        if (record.second_address)
            batch.targets[batch.count++] = (struct iovec){ (void *)record.second_address, size };
        if ((batch.count + 2 > BATCH_WRITES || batch.bytes.size >= BATCH_BYTES) &&
            flush(&batch, pid) < 0)
            return -1;
    }
    return batch.count > 0 ? flush(&batch, pid) : 0;
}

void patches_clear(struct patches *patches)
{
    wipe(&patches->records);
}
