#include "memory/memory.h"

#include "base/digest.h"
#include "base/file.h"
#include "base/io.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

/* Bounds the window table for a file that an untrusted VMM presents as its memory. */
#define ADOPTED_MAX_BYTES (INT64_C(1) << 42)

enum {
    PAGE = MEMORY_PAGE_BYTES,
    WINDOW = MEMORY_WINDOW_BYTES,
    SEALS = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL,
};

struct memory_image {
    uint64_t size;
    struct memory_layout layout;
    struct segment *segments[MEMORY_MAX_SEGMENTS];
    int segment_count;
    unsigned unsealed; /* A bit for each segment but 0 that is still being written. */
    uint8_t *view;     /* A mapping of segment 0, from the first reservation until the seal. */

    /* Only an overlay has these, and it has no segments. */
    struct memory_image *base;
    struct memory_source source;
};

static struct memory_image *empty_image(uint64_t size)
{
    struct memory_image *image = g_atomic_rc_box_new0(struct memory_image);

    image->size = size;
    image->layout.count = (size + WINDOW - 1) / WINDOW;
    image->layout.windows = g_new0(struct memory_window, image->layout.count);
    return image;
}

static void add_segment(struct memory_image *image, int fd)
{
    image->segments[image->segment_count++] = segment_new(fd, image->layout.count);
}

static struct memory_window *window_at(const struct memory_image *image, uint64_t offset)
{
    return &image->layout.windows[offset / WINDOW];
}

static uint16_t bit_at(uint64_t offset)
{
    return (uint16_t)(1U << (offset / PAGE % MEMORY_WINDOW_PAGES));
}

struct memory_image *memory_image_new(uint64_t size, struct error *err)
{
    int fd = segment_create_file(size, 0, err);

    if (fd < 0)
        return NULL;

    struct memory_image *image = empty_image(size);
    add_segment(image, fd);
    return image;
}

/* Returns the file's size, or 0 if the file is not sealed or is too large. */
static uint64_t sealed_size(int fd)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;

    if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &status) < 0)
        return 0;
    return status.st_size <= ADOPTED_MAX_BYTES ? (uint64_t)status.st_size : 0;
}

static bool adopt_runs(struct memory_image *image, const struct memory_run *runs, size_t count)
{
    uint64_t at = 0;

    for (const struct memory_run *run = runs; run < runs + count; run++) {
        if (run->offset != at || at % WINDOW || run->size > image->size - at ||
            run->segment < MEMORY_ZEROS || run->segment >= image->segment_count)
            return false;
        for (uint64_t offset = at; offset < at + run->size; offset += WINDOW)
            window_at(image, offset)->segment = (int8_t)run->segment;
        at += run->size;
    }
    return count == 0 || at == image->size;
}

static int adopt_segment(struct memory_image *image, int segment, struct error *err)
{
    off_t start = 0;
    off_t end = 0;
    int found;

    if (image->size == 0 || sealed_size(image->segments[segment]->fd) != image->size)
        return error_set(err, ERROR_INTERNAL, "its memory image is not sealed");
    for (; (found = file_next_extent(image->segments[segment]->fd, &start, &end, err)) > 0;
         start = end)
        for (uint64_t at = (uint64_t)start; at < (uint64_t)end; at += PAGE)
            if (window_at(image, at)->segment == segment)
                window_at(image, at)->used |= bit_at(at);
    return found;
}

struct memory_image *memory_image_adopt(const int *fds, int fd_count, const struct memory_run *runs,
                                        size_t run_count, struct error *err)
{
    AUTO(memory_image_unrefp) struct memory_image *image = empty_image(sealed_size(fds[0]));

    for (int i = 0; i < fd_count; i++)
        add_segment(image, fds[i]);
    if (!adopt_runs(image, runs, run_count)) {
        error_set(err, ERROR_INTERNAL, "the parts of its memory image do not fit together");
        return NULL;
    }
    for (int i = 0; i < fd_count; i++)
        if (adopt_segment(image, i, err) < 0)
            return NULL;
    return TAKE(image);
}

struct memory_image *memory_image_overlay(struct memory_image *base, struct memory_source source)
{
    struct memory_image *overlay = empty_image(base->size);

    overlay->base = memory_image_ref(base);
    overlay->source = source;
    for (size_t i = 0; i < overlay->layout.count; i++)
        overlay->layout.windows[i].used = base->layout.windows[i].used;
    return overlay;
}

void memory_image_cover(struct memory_image *overlay, uint64_t offset, uint64_t size)
{
    for (uint64_t at = offset; at < offset + size; at += PAGE) {
        window_at(overlay, at)->set |= bit_at(at);
        window_at(overlay, at)->used |= bit_at(at);
    }
}

struct memory_image *memory_image_base(struct memory_image *image)
{
    return image->base ? image->base : image;
}

const struct memory_source *memory_image_source(const struct memory_image *overlay)
{
    return &overlay->source;
}

struct memory_image *memory_image_ref(struct memory_image *image)
{
    return g_atomic_rc_box_acquire(image);
}

static void drop_view(struct memory_image *image)
{
    if (image->view)
        munmap(TAKE(image->view), image->size);
}

static void clear(void *data)
{
    struct memory_image *image = data;

    drop_view(image);
    for (int i = 0; i < image->segment_count; i++)
        segment_unref(image->segments[i]);
    if (image->base) {
        memory_image_unref(image->base);
        image->source.free(image->source.data);
    }
    g_free(image->layout.windows);
}

void memory_image_unref(struct memory_image *image)
{
    g_atomic_rc_box_release_full(image, clear);
}

int memory_image_fd(const struct memory_image *image)
{
    return image->segments[0]->fd;
}

uint64_t memory_image_size(const struct memory_image *image)
{
    return image->size;
}

int memory_image_segments(const struct memory_image *image, int *fds)
{
    for (int i = 0; i < image->segment_count; i++)
        fds[i] = image->segments[i]->fd;
    return image->segment_count;
}

void memory_image_remeasure(const struct memory_image *image, struct segment_use *uses)
{
    for (int i = 0; i < image->segment_count; i++)
        uses[i].allocated_bytes = segment_allocated_bytes(image->segments[i]);
}

int memory_image_describe(const struct memory_image *image, struct segment_use *uses)
{
    for (int i = 0; i < image->segment_count; i++) {
        struct stat status = { 0 };

        fstat(image->segments[i]->fd, &status);
        uses[i] = (struct segment_use){ .inode = status.st_ino };
    }
    for (size_t i = 0; i < image->layout.count; i++) {
        const struct memory_window *window = &image->layout.windows[i];

        if (window->used && window->segment >= 0)
            uses[window->segment].used_bytes += (uint64_t)__builtin_popcount(window->used) * PAGE;
    }
    memory_image_remeasure(image, uses);
    return image->segment_count;
}

GArray *memory_image_runs(const struct memory_image *image)
{
    return memory_layout_runs(&image->layout, image->size);
}

uint64_t memory_image_written(const struct memory_image *image)
{
    uint64_t pages = 0;

    for (size_t i = 0; i < image->layout.count; i++)
        if (image->layout.windows[i].segment == 0)
            pages += (uint64_t)__builtin_popcount(image->layout.windows[i].used);
    return pages * PAGE;
}

uint64_t memory_image_written_windows(const struct memory_image *image)
{
    uint64_t windows = 0;

    for (size_t i = 0; i < image->layout.count; i++)
        windows += image->layout.windows[i].set != 0;
    return windows;
}

uint64_t memory_image_waste(const struct memory_image *image)
{
    uint64_t allocated = segment_allocated_bytes(image->segments[0]);

    return allocated - MIN(allocated, memory_image_written(image));
}

static bool are_whole_pages(const struct memory_image *image, uint64_t offset, size_t size)
{
    return (offset | size) % PAGE == 0 && offset <= image->size && size <= image->size - offset;
}

bool memory_image_reserve(struct memory_image *image, uint64_t offset, size_t size)
{
    if (!image->view) {
        void *view =
            mmap(NULL, image->size, PROT_READ | PROT_WRITE, MAP_SHARED, image->segments[0]->fd, 0);

        if (view == MAP_FAILED)
            return false;
        image->view = view;
        /* A child process that inherited this writable mapping would make the seal fail. */
        madvise(view, image->size, MADV_DONTFORK);
    }
    if (!are_whole_pages(image, offset, size) ||
        madvise(image->view + offset, size, MADV_POPULATE_WRITE) < 0)
        return false;
    for (uint64_t at = offset; at < offset + size; at += PAGE)
        window_at(image, at)->reserved |= bit_at(at);
    return true;
}

uint8_t *memory_image_place(const struct memory_image *image, uint64_t offset)
{
    bool reserved =
        image->view && offset < image->size && window_at(image, offset)->reserved & bit_at(offset);

    return reserved ? image->view + offset : NULL;
}

int memory_image_write(struct memory_image *image, uint64_t offset, const void *data, size_t size,
                       struct error *err)
{
    const uint8_t *bytes = data;
    bool in_place = bytes == memory_image_place(image, offset);

    if (!are_whole_pages(image, offset, size))
        return error_set(err, ERROR_INVALID, "%zu bytes at %lu are not whole pages of this memory",
                         size, offset);
    for (uint64_t at = offset; at < offset + size; at += PAGE)
        __atomic_fetch_or(&window_at(image, at)->set, bit_at(at), __ATOMIC_RELAXED);

    for (size_t start = 0, end = 0; start < size; start = end + PAGE) {
        for (end = start; end < size && !digest_all_zero(bytes + end, PAGE); end += PAGE)
            __atomic_fetch_or(&window_at(image, offset + end)->used, bit_at(offset + end),
                              __ATOMIC_RELAXED);
        if (!in_place && io_pwrite_all(image->segments[window_at(image, offset)->segment]->fd,
                                       bytes + start, end - start, (off_t)(offset + start)) < 0)
            return error_sys(err, errno, "fill a memory image");
    }
    return 0;
}

uint64_t memory_image_zero(struct memory_image *image, const struct memory_image *base,
                           uint64_t offset, uint64_t size)
{
    uint64_t count = 0;

    for (uint64_t at = offset, end; at < offset + size; at = end) {
        end = MIN(at - at % WINDOW + WINDOW, offset + size);

        unsigned pages = window_at(base, at)->used & (2U * bit_at(end - PAGE) - bit_at(at));
        count += (uint64_t)__builtin_popcount(pages & ~(unsigned)window_at(image, at)->set);
        window_at(image, at)->set |= (uint16_t)pages;
        window_at(image, at)->used &= (uint16_t)~pages;
    }
    return count * PAGE;
}

/* Adjacent pages of one file, collected so that a single call can copy them. */
struct pending {
    int from;
    uint64_t start;
    uint64_t end;
};

static int copy_pending(int to, const struct pending *pending, struct error *err)
{
    off_t at = lseek(to, (off_t)pending->start, SEEK_SET);

    while (at >= 0 && (uint64_t)at < pending->end)
        if (sendfile(to, pending->from, &at, pending->end - (uint64_t)at) <= 0)
            at = -1;
    return at < 0 ? error_sys(err, errno, "copy a memory image") : 0;
}

static int copy_unshared(struct memory_image *image, const struct memory_image *base,
                         struct error *err)
{
    struct pending pending = { .from = -1 };

    for (size_t i = 0; i < image->layout.count; i++) {
        struct memory_window *window = &image->layout.windows[i];
        const struct memory_window *source = &base->layout.windows[i];
        unsigned wanted = source->used & ~(unsigned)window->set;
        struct window_digest digest;

        if (window->segment == 0 && !window->set && wanted && memory_image_recall(base, i, &digest))
            memory_image_remember(image, i, &digest);
        window->used |= (uint16_t)wanted;
        for (; window->segment == 0 && wanted; wanted &= wanted - 1) {
            uint64_t at = i * WINDOW + (uint64_t)__builtin_ctz(wanted) * PAGE;

            if (at != pending.end || pending.from != base->segments[source->segment]->fd) {
                if (copy_pending(image->segments[0]->fd, &pending, err) < 0)
                    return -1;
                pending = (struct pending){ base->segments[source->segment]->fd, at, at };
            }
            pending.end += PAGE;
        }
    }
    return copy_pending(image->segments[0]->fd, &pending, err);
}

int memory_image_inherit(struct memory_image *image, const struct memory_image *base,
                         enum memory_sharing sharing, struct error *err)
{
    uint64_t allocated[MEMORY_MAX_SEGMENTS] = { 0 };
    int8_t numbers[MEMORY_MAX_SEGMENTS + 1] = { 0 };

    if (image->size != base->size)
        return error_set(err, ERROR_INTERNAL, "its memory image has the wrong size");
    for (int i = 0; i < base->segment_count; i++)
        allocated[i] = segment_allocated_bytes(base->segments[i]);
    memory_layout_choose(&image->layout, &base->layout, allocated, sharing);

    for (size_t i = 0; i < image->layout.count; i++) {
        int8_t *segment = &image->layout.windows[i].segment;

        if (*segment && !numbers[*segment]) {
            numbers[*segment] = (int8_t)image->segment_count;
            image->segments[image->segment_count++] = segment_ref(base->segments[*segment - 1]);
        }
        *segment = numbers[*segment];
    }
    return copy_unshared(image, base, err);
}

static bool is_spare(const struct memory_image *image, uint64_t offset)
{
    const struct memory_window *window = window_at(image, offset);

    return window->reserved & ~(window->segment == 0 ? window->used : 0U) & bit_at(offset);
}

/* Frees the reserved pages that the image does not use. A failure only wastes memory. */
static void free_spare_pages(const struct memory_image *image)
{
    for (uint64_t start = 0, end = 0; start < image->size; start = end + PAGE) {
        for (end = start; end < image->size && is_spare(image, end);)
            end += PAGE;
        if (end > start)
            fallocate(image->segments[0]->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (off_t)start, (off_t)(end - start));
    }
}

int memory_image_seal(struct memory_image *image, struct error *err)
{
    if (image->view) {
        drop_view(image);
        free_spare_pages(image);
    }
    for (int i = 0; i < image->segment_count; i++)
        if ((i == 0 || image->unsealed >> i & 1) &&
            fcntl(image->segments[i]->fd, F_ADD_SEALS, SEALS) < 0)
            return error_sys(err, errno, "seal a memory image");
    return 0;
}

size_t memory_image_windows(const struct memory_image *image)
{
    return image->layout.count;
}

bool memory_image_uses(const struct memory_image *image, size_t window)
{
    return image->layout.windows[window].used;
}

uint16_t memory_image_used_pages(const struct memory_image *image, size_t window)
{
    return image->layout.windows[window].used;
}

/* Returns NULL if no segment has the whole window. */
static struct segment *segment_of(const struct memory_image *image, size_t window)
{
    const struct memory_image *stored = image->base ? image->base : image;
    int8_t number = stored->layout.windows[window].segment;

    if (number == MEMORY_ZEROS || (image->base && image->layout.windows[window].set))
        return NULL;
    return stored->segments[number];
}

void memory_image_remember(const struct memory_image *image, size_t window,
                           const struct window_digest *digest)
{
    struct segment *segment = segment_of(image, window);

    if (segment)
        segment_remember(segment, window, digest);
}

bool memory_image_recall(const struct memory_image *image, size_t window,
                         struct window_digest *digest)
{
    struct segment *segment = segment_of(image, window);

    return segment && segment_recall(segment, window, digest);
}

void memory_image_offer(const struct memory_image *image)
{
    for (int i = 0; i < image->segment_count; i++)
        segment_offer(image->segments[i]);
}

int64_t memory_image_origin(const struct memory_image *image, size_t window)
{
    const struct segment *segment = segment_of(image, window);

    return segment ? segment->origin : 0;
}

int memory_image_share(struct memory_image *image, const struct wanted_window *wanted,
                       struct error *err)
{
    const struct matching matching = matching_choose(&image->layout, wanted);
    bool failed = false;

    for (int i = 1; i < matching.count; i++) {
        if (matching.shared[i]) {
            image->segments[image->segment_count++] = matching.shared[i];
            continue;
        }
        add_segment(image, segment_create_file(image->size, matching.origins[i], err));
        image->unsealed |= 1U << i;
        failed |= image->segments[i]->fd < 0;
    }
    return failed ? -1 : 0;
}

static ssize_t read_window(const struct memory_image *image, size_t window, void *data,
                           struct error *err)
{
    ssize_t size = io_pread_all(image->segments[image->layout.windows[window].segment]->fd, data,
                                WINDOW, (off_t)(window * WINDOW));

    return size < 0 ? error_sys(err, errno, "read the memory image") : size;
}

static ssize_t read_overlay(const struct memory_image *overlay, size_t window, uint8_t *data,
                            struct error *err)
{
    unsigned covered = overlay->layout.windows[window].set;
    size_t size = MIN(WINDOW, overlay->size - window * WINDOW);

    if (!(overlay->base->layout.windows[window].used & ~covered))
        memset(data, 0, size);
    else if (read_window(overlay->base, window, data, err) < 0)
        return -1;
    for (size_t first = 0, end; first < MEMORY_WINDOW_PAGES; first = end + 1) {
        for (end = first; covered >> end & 1;)
            end++;
        if (end > first &&
            overlay->source.read(overlay->source.data, window * WINDOW + first * PAGE,
                                 data + first * PAGE, (end - first) * PAGE, err) < 0)
            return -1;
    }
    return (ssize_t)size;
}

ssize_t memory_image_read(const struct memory_image *image, size_t window, void *data,
                          struct error *err)
{
    return image->base ? read_overlay(image, window, data, err)
                       : read_window(image, window, data, err);
}
