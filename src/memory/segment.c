#include "memory/segment.h"

#include "base/file.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/scope.h"
#include "memory/memory_layout.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

#define NAME "ramet-memory-"

static GMutex references_lock;
static GQueue offered = G_QUEUE_INIT;
static GQueue scanned = G_QUEUE_INIT;

int segment_create_file(uint64_t size, int64_t origin, struct error *err)
{
    while (origin <= 0)
        if (getrandom(&origin, sizeof(origin), 0) < 0)
            return error_sys(err, errno, "name a memory image");

    g_autofree char *name = g_strdup_printf(NAME "%ld", origin);
    AUTO(closep) int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)size) < 0)
        return error_sys(err, errno, "create a memory image of %lu bytes", size);
    return take_fd(&fd);
}

static int64_t origin_of(int fd)
{
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *name = g_file_read_link(link, NULL);
    const char *start = name ? strstr(name, NAME) : NULL;

    return start ? g_ascii_strtoll(start + strlen(NAME), NULL, 10) : 0;
}

struct segment *segment_new(int fd, size_t windows)
{
    struct segment *segment = g_new(struct segment, 1);

    *segment =
        (struct segment){ .fd = fd, .origin = origin_of(fd), .windows = windows, .references = 1 };
    g_mutex_init(&segment->lock);
    return segment;
}

struct segment *segment_ref(struct segment *segment)
{
    LOCKED(&references_lock);
    segment->references++;
    return segment;
}

static bool drop_reference(struct segment *segment)
{
    LOCKED(&references_lock);
    if (--segment->references > 0)
        return false;
    if (segment->offer)
        g_queue_delete_link(&offered, segment->offer);
    if (segment->scan)
        g_queue_delete_link(&scanned, segment->scan);
    return true;
}

static void release_used(uint16_t *used)
{
    g_atomic_rc_box_release_full(used, NULL);
}

void segment_unref(struct segment *segment)
{
    if (!drop_reference(segment))
        return;
    closep(&segment->fd);
    g_mutex_clear(&segment->lock);
    g_clear_pointer(&segment->used, release_used);
    g_free(segment->digests);
    g_free(segment);
}

uint64_t segment_allocated_bytes(const struct segment *segment)
{
    struct stat status;

    return fstat(segment->fd, &status) < 0 ? 0 : (uint64_t)status.st_blocks * 512;
}

/* An extent also has the holes that any guest has touched, so only the contents can tell. */
static int read_used(struct segment *segment, struct error *err)
{
    g_autofree uint8_t *data = g_malloc(MEMORY_WINDOW_BYTES);
    off_t at = 0;
    off_t end = 0;
    int found;

    segment->used = g_atomic_rc_box_alloc0(segment->windows * sizeof(*segment->used));
    while ((found = file_next_extent(segment->fd, &at, &end, err)) > 0) {
        for (size_t size; at < end; at += (off_t)size) {
            size = (size_t)MIN(end - at, MEMORY_WINDOW_BYTES);
            if (io_pread_all(segment->fd, data, size, at) != (ssize_t)size)
                return error_sys(err, errno, "read a memory image");
            for (size_t i = 0; i < size; i += MEMORY_PAGE_BYTES) {
                size_t page = ((size_t)at + i) / MEMORY_PAGE_BYTES;

                if (!digest_all_zero(data + i, MIN(size - i, MEMORY_PAGE_BYTES)))
                    segment->used[page / MEMORY_WINDOW_PAGES] |=
                        (uint16_t)(1U << page % MEMORY_WINDOW_PAGES);
            }
        }
    }
    return found;
}

static uint16_t *find_scanned(const struct stat *file)
{
    LOCKED(&references_lock);
    for (const GList *item = scanned.head; item; item = item->next) {
        const struct segment *segment = item->data;

        if (segment->device == file->st_dev && segment->inode == file->st_ino)
            return g_atomic_rc_box_acquire(segment->used);
    }
    return NULL;
}

const uint16_t *segment_scan(struct segment *segment, struct error *err)
{
    struct stat status;

    if (fstat(segment->fd, &status) < 0) {
        error_sys(err, errno, "identify a memory image");
        return NULL;
    }
    segment->device = status.st_dev;
    segment->inode = status.st_ino;
    segment->used = find_scanned(&status);
    if (!segment->used && read_used(segment, err) < 0)
        return NULL;

    LOCKED(&references_lock);
    g_queue_push_tail(&scanned, segment);
    segment->scan = scanned.tail;
    return segment->used;
}

void segment_remember(struct segment *segment, size_t window, const struct window_digest *digest)
{
    LOCKED(&segment->lock);
    if (!segment->digests)
        segment->digests = g_new0(struct window_digest, segment->windows);
    segment->digests[window] = *digest;
}

bool segment_recall(struct segment *segment, size_t window, struct window_digest *digest)
{
    LOCKED(&segment->lock);
    if (!segment->digests || !segment->digests[window].pages)
        return false;
    *digest = segment->digests[window];
    return true;
}

void segment_offer(struct segment *segment)
{
    LOCKED(&references_lock);
    if (segment->offer)
        return;
    g_queue_push_tail(&offered, segment);
    segment->offer = offered.tail;
}

static void unref(void *segment)
{
    segment_unref(segment);
}

GPtrArray *segment_find_offered(int64_t origin, size_t windows)
{
    GPtrArray *found = g_ptr_array_new_with_free_func(unref);

    LOCKED(&references_lock);
    for (const GList *item = offered.head; item; item = item->next) {
        struct segment *segment = item->data;

        if (segment->origin == origin && segment->windows == windows) {
            segment->references++;
            g_ptr_array_add(found, segment);
        }
    }
    return found;
}
