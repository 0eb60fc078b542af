#include "vmm/patch.h"

#include "resources/host_stats.h"

#include <assert.h>
#include <limits.h>
#include <stdatomic.h>
#include <sys/uio.h>

static_assert(PATCH_MAX_BYTES / MEMORY_PAGE_BYTES <= IOV_MAX, "one system call moves a patch");

struct pages {
    GArray *runs; /* Of struct mapped_part, in order. Their addresses are the parent's. */
    size_t size;
    uint8_t *data; /* The runs' bytes, one after another. */
};

/* The last patch's buffer, since faulting a new one in costs more than filling it. */
static uint8_t *_Atomic unused_buffer;

static void pages_free(void *data)
{
    struct pages *pages = data;

    g_array_unref(pages->runs);
    g_free(atomic_exchange(&unused_buffer, pages->data));
    g_free(pages);
}

static GArray *new_runs(void)
{
    return g_array_new(FALSE, FALSE, sizeof(struct mapped_part));
}

static int read_pages(void *data, uint64_t offset, void *out, size_t size,
                      struct error *err G_GNUC_UNUSED)
{
    const struct pages *pages = data;
    const uint8_t *bytes = pages->data;

    for (guint i = 0; i < pages->runs->len; i++) {
        const struct mapped_part *run = &g_array_index(pages->runs, struct mapped_part, i);
        uint64_t start = MAX(offset, run->offset);
        uint64_t end = MIN(offset + size, run->offset + run->size);

        if (start < end)
            memcpy((uint8_t *)out + (start - offset), bytes + (start - run->offset), end - start);
        bytes += run->size;
    }
    return 0;
}

/* `move` is process_vm_readv or process_vm_writev. */
static int transfer(const struct pages *pages, const struct vmm *vmm,
                    __typeof__(process_vm_readv) *move, const char *what, struct error *err)
{
    struct iovec remote[IOV_MAX];

    for (guint i = 0; i < pages->runs->len; i++) {
        const struct mapped_part *run = &g_array_index(pages->runs, struct mapped_part, i);

        remote[i] = (struct iovec){ GSIZE_TO_POINTER(vmm->mapped_at + run->offset), run->size };
    }

    ssize_t count = move(vmm->process.pid, &(struct iovec){ pages->data, pages->size }, 1, remote,
                         pages->runs->len, 0);
    return count == (ssize_t)pages->size
               ? 0
               : error_sys(err, count < 0 ? errno : EFAULT, "%s the guest's memory", what);
}

/* The VMM's size tells as much as the page map does, and much sooner. */
bool patch_is_likely(const struct vmm *vmm)
{
    AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
    g_autoptr(GArray) runs = new_runs();
    struct error ignored;

    return vmm->mapped_at &&
           (host_stats_private_bytes(vmm->process.pid) <= vmm->own_bytes + PATCH_MAX_BYTES ||
            (changed_pages_open(&pages, vmm, &ignored) == 0 &&
             changed_pages_list(&pages, PATCH_MAX_BYTES, runs, &ignored) > 0));
}

/* Whether `runs` has all pages of the guest's own patch, whose base a child would see otherwise. */
static bool covers_patched(const GArray *runs, const GArray *patched)
{
    guint next = 0;

    for (guint i = 0; i < patched->len; i++) {
        const struct memory_run *wanted = &g_array_index(patched, struct memory_run, i);

        for (uint64_t at = wanted->offset; at < wanted->offset + wanted->size;) {
            const struct mapped_part *run =
                next < runs->len ? &g_array_index(runs, struct mapped_part, next) : NULL;

            if (!run || run->offset > at)
                return false;
            if (run->offset + run->size <= at)
                next++;
            else
                at = run->offset + run->size;
        }
    }
    return true;
}

int patch_capture(struct vmm *vmm, const struct changed_pages *changed, struct memory_image **patch,
                  struct error *err)
{
    g_autoptr(GArray) runs = new_runs();
    int fits = changed_pages_list(changed, PATCH_MAX_BYTES, runs, err);

    if (fits <= 0 || !covers_patched(runs, vmm->patched))
        return MIN(fits, 0);

    struct pages *pages = g_new0(struct pages, 1);
    AUTO(memory_image_unrefp)
    struct memory_image *overlay =
        memory_image_overlay(vmm->memory, (struct memory_source){ read_pages, pages_free, pages });

    pages->runs = TAKE(runs);
    for (guint i = 0; i < pages->runs->len; i++) {
        const struct mapped_part *run = &g_array_index(pages->runs, struct mapped_part, i);

        memory_image_cover(overlay, run->offset, run->size);
        pages->size += run->size;
    }
    pages->data = atomic_exchange(&unused_buffer, NULL);
    if (!pages->data)
        pages->data = g_malloc(PATCH_MAX_BYTES);
    if (transfer(pages, vmm, process_vm_readv, "read", err) < 0)
        return -1;

    uint64_t private_bytes = host_stats_private_bytes(vmm->process.pid);
    vmm->own_bytes = private_bytes - MIN(private_bytes, pages->size);
    *patch = TAKE(overlay);
    return 0;
}

static const struct pages *pages_of(const struct memory_image *patch)
{
    const struct memory_source *source = memory_image_source(patch);

    g_assert(source->read == read_pages);
    return source->data;
}

uint64_t patch_size(const struct memory_image *patch)
{
    return pages_of(patch)->size;
}

void patch_list(const struct memory_image *patch, GArray *runs)
{
    const GArray *own = pages_of(patch)->runs;

    for (guint i = 0; i < own->len; i++) {
        const struct mapped_part *run = &g_array_index(own, struct mapped_part, i);

        g_array_append_val(runs, ((struct memory_run){ run->offset, run->size, MEMORY_ZEROS }));
    }
}

int patch_apply(const struct memory_image *patch, const struct vmm *vmm, struct error *err)
{
    return transfer(pages_of(patch), vmm, process_vm_writev, "write", err);
}
