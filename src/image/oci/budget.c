#include "image/oci/budget.h"

#include "base/file.h"
#include "base/io.h"
#include "base/text.h"
#include "base/wait.h"

enum {
    HOLE_BYTES = 16 * 1024,
    CHECK_BYTES = 16 * 1024 * 1024,
    CHECK_ENTRIES = 1024,
    NAME_BYTES_PER_ENTRY = 256
};

bool budget_goes_on(void *data)
{
    const struct budget *budget = data;

    return !budget->aborted && !wait_hung_up(budget->hangup_fd);
}

static int check_wanted(struct budget *budget, struct error *err)
{
    return budget_goes_on(budget) ? 0 : error_set(err, ERROR_CANCELLED, "it was given up");
}

int budget_refuse(struct budget *budget, enum budget_limit passed, struct error *err)
{
    const struct config *config = budget->store->config;
    g_autofree char *size = text_size((uint64_t)config->max_image_bytes);

    budget->passed = passed;
    if (passed == BUDGET_BYTES)
        return error_set(err, ERROR_LIMIT,
                         "the image unpacks to more than the limit of %s; that is "
                         "max_image_size under [limits] in config.ini",
                         size);
    return error_set(err, ERROR_LIMIT,
                     "the image has more than the limit of %lu entries, or of %d bytes of names "
                     "and attributes for each of those; that is max_image_entries under [limits] "
                     "in config.ini",
                     (uint64_t)config->max_image_entries, NAME_BYTES_PER_ENTRY);
}

int budget_count_bytes(struct budget *budget, uint64_t bytes, struct error *err)
{
    uint64_t most = (uint64_t)budget->store->config->max_image_bytes * (1 + budget->slack);
    uint64_t before = atomic_fetch_add(&budget->bytes, bytes);

    return most && (bytes > most || before + bytes > most)
               ? budget_refuse(budget, BUDGET_BYTES, err)
               : 0;
}

int budget_take_room(struct budget *budget, uint64_t bytes, struct error *err)
{
    uint64_t before = atomic_fetch_add(&budget->written, bytes);

    if (before / CHECK_BYTES == (before + bytes) / CHECK_BYTES)
        return 0;
    return check_wanted(budget, err) < 0
               ? -1
               : store_check_free(budget->store, MAX(bytes, CHECK_BYTES), err);
}

int budget_take_bytes(struct budget *budget, uint64_t bytes, struct error *err)
{
    return budget_count_bytes(budget, bytes, err) < 0 ? -1 : budget_take_room(budget, bytes, err);
}

int budget_take_entry(struct budget *budget, size_t name_bytes, struct error *err)
{
    uint64_t most = (uint64_t)budget->store->config->max_image_entries * (1 + budget->slack);
    uint64_t entries = atomic_fetch_add(&budget->entries, 1) + 1;

    if (entries > most || atomic_fetch_add(&budget->name_bytes, name_bytes) + name_bytes >
                              most * NAME_BYTES_PER_ENTRY)
        return budget_refuse(budget, BUDGET_ENTRIES, err);
    return entries % CHECK_ENTRIES == 0 ? check_wanted(budget, err) : 0;
}

int budget_spool(const struct budget *budget, struct error *err)
{
    g_autofree char *name = text_random_hex(8);
    int fd = file_create(budget->scratch, name, err);

    unlinkat(budget->scratch, name, 0);
    return fd;
}

int budget_append(struct budget *budget, int spool, uint64_t *end, const void *data, size_t size,
                  struct error *err)
{
    if (budget_take_bytes(budget, size, err) < 0)
        return -1;
    if (size >= HOLE_BYTES && digest_all_zero(data, size)
            ? ftruncate(spool, (off_t)(*end + size)) < 0
            : io_pwrite_all(spool, data, size, (off_t)*end) < 0)
        return error_sys(err, errno, "store its files");
    *end += size;
    return 0;
}

static int append_hole(struct budget *budget, int spool, uint64_t *end, uint64_t size,
                       struct error *err)
{
    if (budget_count_bytes(budget, size, err) < 0)
        return -1;
    if (ftruncate(spool, (off_t)(*end + size)) < 0)
        return error_sys(err, errno, "store its files");
    *end += size;
    return 0;
}

int budget_copy(struct budget *budget, struct unpacker *unpacker, int spool, uint64_t *end,
                struct error *err)
{
    struct unpacked_block block;
    int found;

    while ((found = unpack_read(unpacker, &block, err)) > 0) {
        if (block.data ? budget_append(budget, spool, end, block.data, block.size, err) < 0
                       : append_hole(budget, spool, end, block.size, err) < 0)
            return -1;
    }
    return found;
}
