#include "vmm/changed_pages.h"

#include "base/file.h"
#include "base/io.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

/* Documentation/admin-guide/mm/pagemap.rst */
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)

enum {
    MAPS_MAX_BYTES = 16 * 1024 * 1024,
    SCAN_PAGES = 16384,
    COPY_PAGES = 64, /* small enough to stay in the CPU's cache between the read and the write */
};

/* Joins a line's range to the part before it, if it continues that. */
static bool add_part(struct changed_pages *pages, struct mapped_part part)
{
    struct mapped_part *last = pages->count ? &pages->parts[pages->count - 1] : NULL;

    if (last && last->address + last->size == part.address &&
        last->offset + last->size == part.offset)
        last->size += part.size;
    else if (pages->count < CHANGED_PAGES_MAX_PARTS)
        pages->parts[pages->count++] = part;
    else
        return false;
    return true;
}

static int compare_parts(const void *a, const void *b)
{
    const struct mapped_part *first = a;
    const struct mapped_part *second = b;

    return (first->offset > second->offset) - (first->offset < second->offset);
}

/* Lines of /proc/PID/maps read "START-END rw-p OFFSET MAJOR:MINOR INODE NAME". */
static int find_mapping(struct changed_pages *pages, const char *maps, const struct stat *file,
                        struct error *err)
{
    g_autofree char *identity =
        g_strdup_printf(" %02x:%02x %lu ", major(file->st_dev), minor(file->st_dev), file->st_ino);
    uint64_t covered = 0;
    bool sound = true;

    for (const char *match = maps; sound && (match = strstr(match, identity)); match++) {
        const char *line = memrchr(maps, '\n', (size_t)(match - maps));
        char *at;
        uint64_t start = strtoull(line ? line + 1 : maps, &at, 16);
        uint64_t end = strtoull(at + 1, &at, 16);

        /* A shared mapping has no private pages, and would seem not to have changed. */
        sound =
            g_str_has_prefix(at, " rw-p ") &&
            add_part(pages, (struct mapped_part){ start, strtoull(at + strlen(" rw-p "), NULL, 16),
                                                  end - start });
    }
    qsort(pages->parts, (size_t)pages->count, sizeof(pages->parts[0]), compare_parts);
    for (int i = 0; i < pages->count; covered += pages->parts[i++].size)
        sound = sound && pages->parts[i].offset == covered;
    if (!sound || covered != (uint64_t)file->st_size)
        return error_set(err, ERROR_INTERNAL, "the VMM does not map its memory image privately");
    return 0;
}

static int read_memory(const struct changed_pages *pages, uintptr_t address, void *data,
                       size_t size, struct error *err)
{
    const struct iovec local = { .iov_base = data, .iov_len = size };
    const struct iovec remote = { .iov_base = GSIZE_TO_POINTER(address), .iov_len = size };
    ssize_t count = process_vm_readv(pages->pid, &local, 1, &remote, 1, 0);

    if (count < 0 && errno == EPERM)
        return error_set(err, ERROR_UNSUPPORTED,
                         "this host forbids reading the VMM's memory; a fork needs the sysctl "
                         "kernel.yama.ptrace_scope to be 0 or 1");
    if (count != (ssize_t)size)
        return error_sys(err, count < 0 ? errno : EFAULT, "read the guest's memory");
    return 0;
}

GBytes *changed_pages_read_maps(pid_t pid, struct error *err)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", pid);

    return file_read(AT_FDCWD, path, MAPS_MAX_BYTES, err);
}

int changed_pages_locate(struct changed_pages *pages, GBytes *maps, const struct memory_image *base,
                         struct error *err)
{
    struct stat file;

    if (fstat(memory_image_fd(base), &file) < 0)
        return error_sys(err, errno, "identify the memory image");
    return find_mapping(pages, g_bytes_get_data(maps, NULL), &file, err);
}

int changed_pages_open(struct changed_pages *pages, const struct vmm *vmm, struct error *err)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/pagemap", vmm->process.pid);
    uint8_t trial;

    *pages = (struct changed_pages){ .pid = vmm->process.pid, .pagemap = -1 };
    if (vmm->layered_at) {
        add_part(pages, (struct mapped_part){ vmm->layered_at, 0, memory_image_size(vmm->memory) });
    } else {
        g_autoptr(GBytes) maps = changed_pages_read_maps(pages->pid, err);

        if (!maps || changed_pages_locate(pages, maps, vmm->memory, err) < 0)
            return -1;
    }
    if (read_memory(pages, pages->parts[0].address, &trial, sizeof(trial), err) < 0)
        return -1;
    pages->pagemap = file_open(AT_FDCWD, path, err);
    return pages->pagemap < 0 ? -1 : 0;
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

static int copy_part(const struct changed_pages *pages, const struct mapped_part *part,
                     struct memory_image *out, struct error *err)
{
    g_autofree uint64_t *entries = g_new(uint64_t, SCAN_PAGES);
    g_autofree uint8_t *data = g_malloc((size_t)COPY_PAGES * MEMORY_PAGE_BYTES);
    uint64_t total = part->size / MEMORY_PAGE_BYTES;

    for (uint64_t base = 0; base < total; base += SCAN_PAGES) {
        size_t count = MIN(SCAN_PAGES, total - base);
        size_t wanted = count * sizeof(*entries);
        off_t position = (off_t)((part->address / MEMORY_PAGE_BYTES + base) * sizeof(*entries));
        ssize_t got = io_pread_all(pages->pagemap, entries, wanted, position);

        if (got != (ssize_t)wanted)
            return error_sys(err, got < 0 ? errno : ESRCH, "read the VMM's page map");
        for (size_t first = 0, end; first < count; first = MAX(end, first + 1)) {
            for (end = first; end < count && end - first < COPY_PAGES && is_changed(entries[end]);)
                end++;

            uint64_t offset = (base + first) * MEMORY_PAGE_BYTES;
            size_t size = (end - first) * MEMORY_PAGE_BYTES;
            if (size > 0 && (read_memory(pages, part->address + offset, data, size, err) < 0 ||
                             memory_image_write(out, part->offset + offset, data, size, err) < 0))
                return -1;
        }
    }
    return 0;
}

int changed_pages_copy(const struct changed_pages *pages, struct memory_image *out,
                       struct error *err)
{
    for (int i = 0; i < pages->count; i++)
        if (copy_part(pages, &pages->parts[i], out, err) < 0)
            return -1;
    return 0;
}
