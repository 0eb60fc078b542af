#include "store/memory.h"

#include "base/digest.h"
#include "base/file.h"
#include "base/io.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

enum {
    WORD_BITS = 64,
    SEALS = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL,
};

struct memory_image {
    int fd;
    uint64_t size;
    /* A bit for each page. The file's own holes cannot serve: guests fill them with zeros. */
    uint64_t *used;
    uint64_t *set;
};

static uint64_t page_count(const struct memory_image *image)
{
    return image->size / MEMORY_PAGE_BYTES;
}

static size_t word_count(const struct memory_image *image)
{
    return (page_count(image) + WORD_BITS - 1) / WORD_BITS;
}

static void mark(uint64_t *bits, uint64_t start, uint64_t end)
{
    for (uint64_t page = start / MEMORY_PAGE_BYTES; page < end / MEMORY_PAGE_BYTES; page++)
        __atomic_fetch_or(&bits[page / WORD_BITS], UINT64_C(1) << (page % WORD_BITS),
                          __ATOMIC_RELAXED);
}

/* The first page at or after `page` whose bit is `value`, or `pages`. */
static uint64_t find_bit(const uint64_t *bits, uint64_t pages, uint64_t page, bool value)
{
    while (page < pages) {
        uint64_t word =
            (value ? bits[page / WORD_BITS] : ~bits[page / WORD_BITS]) >> page % WORD_BITS;
        if (word)
            return MIN(page + (uint64_t)__builtin_ctzll(word), pages);
        page += WORD_BITS - page % WORD_BITS;
    }
    return pages;
}

static bool next_run(const uint64_t *bits, uint64_t pages, uint64_t *start, uint64_t *end)
{
    uint64_t first = find_bit(bits, pages, *start / MEMORY_PAGE_BYTES, true);

    *start = first * MEMORY_PAGE_BYTES;
    *end = find_bit(bits, pages, first, false) * MEMORY_PAGE_BYTES;
    return first < pages;
}

static struct memory_image *wrap(int fd, uint64_t size)
{
    struct memory_image *image = g_atomic_rc_box_new0(struct memory_image);

    image->fd = fd;
    image->size = size;
    image->used = g_new0(uint64_t, word_count(image));
    image->set = g_new0(uint64_t, word_count(image));
    return image;
}

struct memory_image *memory_image_new(uint64_t size, struct error *err)
{
    AUTO(closep) int fd = memfd_create("ramet-memory", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, (off_t)size) < 0) {
        error_sys(err, errno, "create a memory image of %lu bytes", size);
        return NULL;
    }
    return wrap(take_fd(&fd), size);
}

struct memory_image *memory_image_adopt(int fd, struct error *err)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;
    off_t start = 0;
    off_t end = 0;
    int found;

    if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &status) < 0) {
        close(fd);
        error_set(err, ERROR_INTERNAL, "its memory image is not sealed");
        return NULL;
    }

    AUTO(memory_image_unrefp) struct memory_image *image = wrap(fd, (uint64_t)status.st_size);
    for (; (found = file_next_extent(fd, &start, &end, err)) > 0; start = end)
        mark(image->used, (uint64_t)start, (uint64_t)end);
    return found < 0 ? NULL : TAKE(image);
}

struct memory_image *memory_image_ref(struct memory_image *image)
{
    return g_atomic_rc_box_acquire(image);
}

static void clear(void *data)
{
    struct memory_image *image = data;

    closep(&image->fd);
    g_free(image->used);
    g_free(image->set);
}

void memory_image_unref(struct memory_image *image)
{
    g_atomic_rc_box_release_full(image, clear);
}

int memory_image_fd(const struct memory_image *image)
{
    return image->fd;
}

uint64_t memory_image_size(const struct memory_image *image)
{
    return image->size;
}

uint64_t memory_image_waste(const struct memory_image *image)
{
    struct stat status;
    uint64_t used = 0;

    for (size_t i = 0; i < word_count(image); i++)
        used += (uint64_t)__builtin_popcountll(image->used[i]) * MEMORY_PAGE_BYTES;

    uint64_t held = fstat(image->fd, &status) < 0 ? 0 : (uint64_t)status.st_blocks * 512;
    return held > used ? held - used : 0;
}

int memory_image_write(struct memory_image *image, uint64_t offset, const void *data, size_t size,
                       struct error *err)
{
    const uint8_t *bytes = data;

    if ((offset | size) % MEMORY_PAGE_BYTES || offset > image->size || size > image->size - offset)
        return error_set(err, ERROR_INVALID, "%zu bytes at %lu are not whole pages of this memory",
                         size, offset);
    mark(image->set, offset, offset + size);

    for (size_t start = 0, end = 0; start < size; start = end + MEMORY_PAGE_BYTES) {
        for (end = start; end < size && !digest_all_zero(bytes + end, MEMORY_PAGE_BYTES);)
            end += MEMORY_PAGE_BYTES;
        if (io_pwrite_all(image->fd, bytes + start, end - start, (off_t)(offset + start)) < 0)
            return error_sys(err, errno, "fill a memory image");
        mark(image->used, offset + start, offset + end);
    }
    return 0;
}

int memory_image_inherit(struct memory_image *image, const struct memory_image *base,
                         struct error *err)
{
    g_autofree uint64_t *wanted = g_new(uint64_t, word_count(image));

    g_assert(image->size == base->size);
    for (size_t i = 0; i < word_count(image); i++) {
        wanted[i] = base->used[i] & ~image->set[i];
        image->used[i] |= wanted[i];
    }
    for (uint64_t start = 0, end; next_run(wanted, page_count(image), &start, &end); start = end) {
        off_t at = lseek(image->fd, (off_t)start, SEEK_SET);

        while (at >= 0 && (uint64_t)at < end)
            if (sendfile(image->fd, base->fd, &at, end - (uint64_t)at) <= 0)
                at = -1;
        if (at < 0)
            return error_sys(err, errno, "copy a memory image");
    }
    return 0;
}

int memory_image_seal(struct memory_image *image, struct error *err)
{
    if (fcntl(image->fd, F_ADD_SEALS, SEALS) < 0)
        return error_sys(err, errno, "seal a memory image");
    return 0;
}

bool memory_image_next_run(const struct memory_image *image, uint64_t *start, uint64_t *end)
{
    return next_run(image->used, page_count(image), start, end);
}
