#include "vmm/changed_pages.h"

#include "base/file.h"
#include "base/io.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/uio.h>

/* See Linux's Documentation/admin-guide/mm/pagemap.rst. */
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)

enum {
    SCAN_PAGES = 16384,
    COPY_PAGES = 64, /* Small enough to stay in the CPU's cache between the read and the write. */
    /* Reserving shortens the guest's stop, but lengthens the whole capture. */
    RESERVED_MAX_BYTES = 64 * 1024 * 1024,
};

/* Pages that one system call reads, each into its reserved place or else into `buffer`. */
struct batch {
    struct iovec local[COPY_PAGES];
    struct iovec remote[COPY_PAGES];
    uint64_t offsets[COPY_PAGES];
    size_t count;
    size_t size;
    uint8_t buffer[(size_t)COPY_PAGES * MEMORY_PAGE_BYTES];
};

/* Is called for each run of changed pages. Returns 0 to continue. */
typedef int visit_run(void *context, struct mapped_part run, struct error *err);

/* Adds a part, or extends the last part if the two are adjacent. */
static void add_part(struct changed_pages *pages, struct mapped_part part)
{
    struct mapped_part *last = pages->count ? &pages->parts[pages->count - 1] : NULL;

    if (last && last->address + last->size == part.address)
        last->size += part.size;
    else
        pages->parts[pages->count++] = part;
}

/*
 * Finds where the VMM has `part` of the file. Pages that the guest has given back are anonymous,
 * and so have gaps between the file's mappings.
 */
static bool locate_part(const GArray *maps, const struct stat *file, struct mapped_part *part)
{
    for (guint i = 0; i < maps->len; i++) {
        const struct process_map *map = process_maps_at(maps, i);
        uintptr_t address = map->start - map->offset + part->offset;

        if (!process_map_is_of(map, file) || map->offset >= part->offset + part->size ||
            map->offset + (map->end - map->start) <= part->offset)
            continue;
        /* A shared mapping has no private pages, and would seem not to have changed. */
        if (!map->copy_on_write || (part->address && part->address != address))
            return false;
        part->address = address;
    }
    return part->address;
}

static int read_memory(const struct changed_pages *pages, const struct iovec *local,
                       const struct iovec *remote, size_t runs, size_t size, struct error *err)
{
    ssize_t count = process_vm_readv(pages->pid, local, runs, remote, runs, 0);

    if (count < 0 && errno == EPERM)
        return error_set(err, ERROR_UNSUPPORTED,
                         "this host forbids reading the VMM's memory; a fork needs the sysctl "
                         "kernel.yama.ptrace_scope to be 0 or 1");
    if (count != (ssize_t)size)
        return error_sys(err, count < 0 ? errno : EFAULT, "read the guest's memory");
    return 0;
}

int changed_pages_locate(struct changed_pages *pages, const GArray *maps,
                         const struct memory_image *base, struct error *err)
{
    /* Firecracker leaves gaps for devices at these offsets, and maps each part on its own. */
    static const uint64_t borders[CHANGED_PAGES_MAX_PARTS + 1] = { 0, 3 * GIB, 255 * GIB,
                                                                   UINT64_MAX };
    uint64_t size = memory_image_size(base);
    struct stat file;

    if (fstat(memory_image_fd(base), &file) < 0)
        return error_sys(err, errno, "identify the memory image");
    for (int i = 0; borders[i] < size; i++) {
        struct mapped_part part = { 0, borders[i], MIN(borders[i + 1], size) - borders[i] };

        if (!locate_part(maps, &file, &part))
            return error_set(err, ERROR_INTERNAL,
                             "the VMM does not map its memory image privately");
        add_part(pages, part);
    }
    return 0;
}

static int open_in(struct changed_pages *pages, pid_t pid, uintptr_t mapped_at,
                   const struct memory_image *memory, struct error *err)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/pagemap", pid);
    uint8_t trial;

    *pages = (struct changed_pages){ .pid = pid, .pagemap = -1 };
    if (mapped_at) {
        add_part(pages, (struct mapped_part){ mapped_at, 0, memory_image_size(memory) });
    } else {
        g_autoptr(GArray) maps = process_maps_read(pages->pid, err);

        if (!maps || changed_pages_locate(pages, maps, memory, err) < 0)
            return -1;
    }
    if (read_memory(pages, &(struct iovec){ &trial, 1 },
                    &(struct iovec){ GSIZE_TO_POINTER(pages->parts[0].address), 1 }, 1, 1, err) < 0)
        return -1;
    pages->pagemap = file_open(AT_FDCWD, path, err);
    return pages->pagemap < 0 ? -1 : 0;
}

int changed_pages_open(struct changed_pages *pages, const struct vmm *vmm, struct error *err)
{
    return open_in(pages, vmm->process.pid, vmm->mapped_at, vmm->memory, err);
}

void changed_pages_close(struct changed_pages *pages)
{
    closep(&pages->pagemap);
}

/* A write replaces the file's page by an anonymous one, which may since have gone to swap. */
static bool is_changed(uint64_t entry)
{
    return (entry & PAGEMAP_SWAPPED) || ((entry & PAGEMAP_PRESENT) && !(entry & PAGEMAP_FILE));
}

static int scan_part(const struct changed_pages *pages, const struct mapped_part *part,
                     visit_run *visit, void *context, struct error *err)
{
    g_autofree uint64_t *entries = g_new(uint64_t, SCAN_PAGES);
    uint64_t total = part->size / MEMORY_PAGE_BYTES;

    for (uint64_t base = 0; base < total; base += SCAN_PAGES) {
        size_t count = MIN(SCAN_PAGES, total - base);
        size_t wanted = count * sizeof(*entries);
        off_t position = (off_t)((part->address / MEMORY_PAGE_BYTES + base) * sizeof(*entries));
        ssize_t got = io_pread_all(pages->pagemap, entries, wanted, position);

        if (got != (ssize_t)wanted)
            return error_sys(err, got < 0 ? errno : ESRCH, "read the VMM's page map");
        for (size_t first = 0, end; first < count; first = end + 1) {
            while (first < count && !entries[first])
                first++;
            for (end = first; end < count && is_changed(entries[end]);)
                end++;

            uint64_t offset = (base + first) * MEMORY_PAGE_BYTES;
            struct mapped_part run = { part->address + offset, part->offset + offset,
                                       (end - first) * MEMORY_PAGE_BYTES };
            if (run.size > 0 && visit(context, run, err) < 0)
                return -1;
        }
    }
    return 0;
}

static int scan(const struct changed_pages *pages, visit_run *visit, void *context,
                struct error *err)
{
    for (int i = 0; i < pages->count; i++)
        if (scan_part(pages, &pages->parts[i], visit, context, err) < 0)
            return -1;
    return 0;
}

/* Visits the ranges of the guest's memory that have anonymous memory in place of the image. */
static int scan_anonymous(const struct changed_pages *pages, visit_run *visit, void *context,
                          struct error *err)
{
    g_autoptr(GArray) maps = process_maps_read(pages->pid, err);

    for (guint i = 0; maps && i < maps->len; i++) {
        const struct process_map *map = process_maps_at(maps, i);

        for (int j = 0; !map->inode && j < pages->count; j++) {
            const struct mapped_part *part = &pages->parts[j];
            uintptr_t start = MAX(map->start, part->address);
            uintptr_t end = MIN(map->end, part->address + part->size);
            struct mapped_part run = { start, part->offset + (start - part->address), end - start };

            if (start < end && visit(context, run, err) < 0)
                return -1;
        }
    }
    return maps ? 0 : -1;
}

struct clearing {
    struct memory_image *out;
    const struct memory_image *base;
    uint64_t bytes;
};

static int clear_run(void *context, struct mapped_part run, struct error *err G_GNUC_UNUSED)
{
    struct clearing *clearing = context;

    clearing->bytes += memory_image_zero(clearing->out, clearing->base, run.offset, run.size);
    return 0;
}

int64_t changed_pages_clear(const struct changed_pages *pages, const struct vmm *vmm,
                            struct memory_image *out, struct error *err)
{
    struct clearing clearing = { .out = out, .base = vmm->memory };

    for (guint i = 0; i < vmm->patched->len; i++) {
        const struct memory_run *run = &g_array_index(vmm->patched, struct memory_run, i);

        memory_image_zero(out, vmm->memory, run->offset, run->size);
    }
    return scan_anonymous(pages, clear_run, &clearing, err) < 0 ? -1 : (int64_t)clearing.bytes;
}

/* A bit for each page of the guest, by window. */
struct marking {
    uint16_t *windows;
    bool is_used;
};

static int mark_run(void *context, struct mapped_part run, struct error *err G_GNUC_UNUSED)
{
    const struct marking *marking = context;
    uint64_t end = (run.offset + run.size) / MEMORY_PAGE_BYTES;

    for (uint64_t page = run.offset / MEMORY_PAGE_BYTES, count; page < end; page += count) {
        uint16_t *window = &marking->windows[page / MEMORY_WINDOW_PAGES];
        uint64_t first = page % MEMORY_WINDOW_PAGES;

        count = MIN(MEMORY_WINDOW_PAGES - first, end - page);

        unsigned bits = ((1U << count) - 1) << first;
        *window = (uint16_t)(marking->is_used ? *window | bits : *window & ~bits);
    }
    return 0;
}

int64_t changed_pages_count_used(pid_t pid, uintptr_t mapped_at, const struct memory_image *memory)
{
    AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
    size_t count = memory_image_windows(memory);
    g_autofree uint16_t *windows = g_new(uint16_t, count);
    struct error ignored;
    int64_t used = 0;

    for (size_t i = 0; i < count; i++)
        windows[i] = memory_image_used_pages(memory, i);
    if (open_in(&pages, pid, mapped_at, memory, &ignored) < 0 ||
        scan_anonymous(&pages, mark_run, &(struct marking){ windows, false }, &ignored) < 0 ||
        scan(&pages, mark_run, &(struct marking){ windows, true }, &ignored) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        used += __builtin_popcount(windows[i]);
    return used * MEMORY_PAGE_BYTES;
}

struct listing {
    GArray *runs;
    uint64_t room;
    bool overflowed;
};

static int list_run(void *context, struct mapped_part run, struct error *err G_GNUC_UNUSED)
{
    struct listing *listing = context;

    listing->overflowed = run.size > listing->room;
    if (listing->overflowed)
        return -1;
    listing->room -= run.size;
    g_array_append_val(listing->runs, run);
    return 0;
}

int changed_pages_list(const struct changed_pages *pages, uint64_t max_bytes, GArray *runs,
                       struct error *err)
{
    struct listing listing = { runs, max_bytes, false };

    if (scan(pages, list_run, &listing, err) == 0)
        return 1;
    return listing.overflowed ? 0 : -1;
}

struct reservation {
    struct memory_image *out;
    uint64_t left;
};

static int reserve_run(void *context, struct mapped_part run, struct error *err G_GNUC_UNUSED)
{
    struct reservation *reservation = context;
    uint64_t size = MIN(run.size, reservation->left);

    reservation->left -= size;
    return memory_image_reserve(reservation->out, run.offset, size) && reservation->left ? 0 : -1;
}

void changed_pages_reserve(const struct vmm *vmm, struct memory_image *out)
{
    AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
    struct error ignored;

    if (changed_pages_open(&pages, vmm, &ignored) == 0)
        scan(&pages, reserve_run, &(struct reservation){ out, RESERVED_MAX_BYTES }, &ignored);
}

struct copy {
    const struct changed_pages *pages;
    struct memory_image *out;
    struct batch *batch;
};

static int copy_batch(const struct copy *copy, struct error *err)
{
    struct batch *batch = copy->batch;

    if (read_memory(copy->pages, batch->local, batch->remote, batch->count, batch->size, err) < 0)
        return -1;
    for (size_t i = 0; i < batch->count; i++)
        if (memory_image_write(copy->out, batch->offsets[i], batch->local[i].iov_base,
                               batch->local[i].iov_len, err) < 0)
            return -1;
    batch->count = batch->size = 0;
    return 0;
}

static bool ends_at(const struct iovec *run, const void *address)
{
    return (const uint8_t *)run->iov_base + run->iov_len == address;
}

static int copy_run(void *context, struct mapped_part run, struct error *err)
{
    const struct copy *copy = context;
    struct batch *batch = copy->batch;

    for (uint64_t at = 0; at < run.size; at += MEMORY_PAGE_BYTES) {
        uint8_t *place = memory_image_place(copy->out, run.offset + at);
        void *to = place ? place : batch->buffer + batch->size;
        size_t last = batch->count - 1;

        if (at == 0 || batch->count == 0 || !ends_at(&batch->local[last], to)) {
            last = batch->count++;
            batch->local[last] = (struct iovec){ to, 0 };
            batch->remote[last] = (struct iovec){ GSIZE_TO_POINTER(run.address + at), 0 };
            batch->offsets[last] = run.offset + at;
        }
        batch->remote[last].iov_len = batch->local[last].iov_len += MEMORY_PAGE_BYTES;
        batch->size += MEMORY_PAGE_BYTES;
        if (batch->size == sizeof(batch->buffer) && copy_batch(copy, err) < 0)
            return -1;
    }
    return 0;
}

int changed_pages_copy(const struct changed_pages *pages, struct memory_image *out,
                       struct error *err)
{
    g_autofree struct batch *batch = g_new0(struct batch, 1);
    struct copy copy = { pages, out, batch };

    return scan(pages, copy_run, &copy, err) < 0 ? -1 : copy_batch(&copy, err);
}

static int read_for_overlay(void *data, uint64_t offset, void *out, size_t size, struct error *err)
{
    const struct changed_pages *pages = data;

    for (const struct mapped_part *part = pages->parts; part < pages->parts + pages->count;
         part++) {
        uint64_t start = MAX(offset, part->offset);
        uint64_t end = MIN(offset + size, part->offset + part->size);
        const struct iovec local = { (uint8_t *)out + (start - offset), end - start };
        const struct iovec remote = { GSIZE_TO_POINTER(part->address + (start - part->offset)),
                                      end - start };

        if (start < end && read_memory(pages, &local, &remote, 1, end - start, err) < 0)
            return -1;
    }
    return 0;
}

static int cover_run(void *overlay, struct mapped_part run, struct error *err G_GNUC_UNUSED)
{
    memory_image_cover(overlay, run.offset, run.size);
    return 0;
}

struct memory_image *changed_pages_overlay(const struct vmm *vmm, struct error *err)
{
    AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;

    if (changed_pages_open(&pages, vmm, err) < 0)
        return NULL;

    const struct memory_source source = { read_for_overlay, g_free,
                                          g_memdup2(&pages, sizeof(pages)) };
    AUTO(memory_image_unrefp)
    struct memory_image *overlay = memory_image_overlay(vmm->memory, source);
    if (changed_pages_clear(&pages, vmm, overlay, err) < 0 ||
        scan(&pages, cover_run, overlay, err) < 0)
        return NULL;
    return TAKE(overlay);
}
