#include "vmm/pmem.h"

#include "base/text.h"

#include <sys/param.h>

#define ALIGNMENT (2 * MIB)

struct pmem *pmem_new(GDestroyNotify free_owner)
{
    struct pmem *pmem = g_atomic_rc_box_new0(struct pmem);

    for (int i = 0; i < PMEM_COUNT; i++)
        pmem->ranges[i] = g_array_new(FALSE, FALSE, sizeof(struct pmem_range));
    pmem->owners = g_ptr_array_new_with_free_func(free_owner);
    return pmem;
}

struct pmem *pmem_ref(struct pmem *pmem)
{
    return g_atomic_rc_box_acquire(pmem);
}

static void clear(void *data)
{
    struct pmem *pmem = data;

    for (int i = 0; i < PMEM_COUNT; i++)
        g_array_unref(pmem->ranges[i]);
    g_ptr_array_unref(pmem->owners);
}

void pmem_unref(struct pmem *pmem)
{
    g_atomic_rc_box_release_full(pmem, clear);
}

uint64_t pmem_round(uint64_t bytes)
{
    return roundup(bytes, ALIGNMENT);
}

void pmem_backing_clear(struct pmem_backing *backing)
{
    for (int i = 0; i < PMEM_COUNT; i++)
        closep(&backing->files[i]);
    g_clear_pointer(&backing->contents, pmem_unref);
}

void pmem_set(struct pmem_backing *backing, struct pmem *contents)
{
    AUTO(pmem_unrefp) struct pmem *old G_GNUC_UNUSED = backing->contents;

    backing->contents = contents ? pmem_ref(contents) : NULL;
}
