#include "guest/agent/trim.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/counters.h"
#include "guest/agent/filesystems.h"
#include "proto/trim.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/fsmap.h>
#include <stdalign.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>

enum {
    MEBIBYTE = 1024 * 1024,
    WORTHWHILE_BYTES = 4 * MEBIBYTE,
    COMMIT_MS = 7000, /* ext4 frees a deleted file's blocks at its next commit, within 5 s */
    QUIET_US = 10 * 1000,
    DISCARDS_MS = 10 * 1000,
};

/* Grows by what is deleted, and by what is written twice. */
static int64_t written_less_used(void)
{
    struct statvfs disk = { 0 };

    statvfs("/", &disk);
    return counters_disk(DISK_NAME).written_bytes -
           (int64_t)((disk.f_blocks - disk.f_bfree) * disk.f_frsize);
}

static bool take_garbage(struct trim *trim)
{
    int64_t now = written_less_used();
    bool worthwhile = now - trim->given_back >= WORTHWHILE_BYTES;

    /* Files that are not written yet, or that were only allocated, count as used. */
    if (worthwhile || now < trim->given_back)
        trim->given_back = now;
    return worthwhile;
}

struct sender {
    alignas(TRIM_BLOCK_BYTES) struct trim_request request;
    int device;
    off_t position;
};

static bool send_request(struct sender *sender, uint64_t op)
{
    sender->request.op = op;

    bool sent = io_pwrite_all(sender->device, &sender->request, sizeof(sender->request),
                              sender->position) == 0;
    sender->request.count = 0;
    return sent;
}

static bool send_free_ranges(struct sender *sender, int disk)
{
    AUTO(freep) struct fsmap_head *map = calloc(1, fsmap_sizeof(TRIM_MAX_RANGES));
    struct trim_request *request = &sender->request;

    if (!map)
        return false;
    map->fmh_count = TRIM_MAX_RANGES;
    map->fmh_keys[1] = (struct fsmap){ .fmr_device = UINT_MAX,
                                       .fmr_flags = UINT_MAX,
                                       .fmr_physical = ULLONG_MAX,
                                       .fmr_owner = ULLONG_MAX,
                                       .fmr_offset = ULLONG_MAX };
    while (ioctl(disk, FS_IOC_GETFSMAP, map) == 0 && map->fmh_entries > 0) {
        const struct fsmap *last = &map->fmh_recs[map->fmh_entries - 1];

        for (const struct fsmap *range = map->fmh_recs; range <= last; range++)
            if (range->fmr_flags & FMR_OF_SPECIAL_OWNER && range->fmr_owner == FMR_OWN_FREE &&
                range->fmr_length >= TRIM_UNIT_BYTES)
                request->ranges[request->count++] =
                    (struct trim_range){ range->fmr_physical, range->fmr_length };
        if (request->count > 0 && !send_request(sender, TRIM_RANGES))
            return false;
        if (last->fmr_flags & FMR_OF_LAST)
            break;
        fsmap_advance(map);
    }
    return true;
}

/* A failure only leaves the blocks on the host. */
static void tell_disk_server(void)
{
    AUTO(closep) int device = open(DISK_DEVICE, O_WRONLY | O_DIRECT | O_CLOEXEC);
    struct sender sender = { .device = device,
                             .position = lseek(device, 0, SEEK_END) - TRIM_BLOCK_BYTES };
    struct error ignored;

    if (sender.position % MEBIBYTE != 0)
        return;

    AUTO(closep) int mount = filesystems_open_disk(&ignored);
    AUTO(closep) int disk = openat(mount, ".", O_RDONLY | O_CLOEXEC);
    if (disk >= 0 && send_request(&sender, TRIM_BEGIN))
        send_free_ranges(&sender, disk);
}

bool trim_tick(struct trim *trim)
{
    if (trim->due_ms && clock_monotonic_ms() >= trim->due_ms) {
        trim->due_ms = 0;
        if (!filesystems_disk_has_discard())
            tell_disk_server();
    }
    if (!trim->due_ms && take_garbage(trim))
        trim->due_ms = clock_monotonic_ms() + COMMIT_MS;
    return trim->due_ms;
}

/* ext4 sends its discards in the background, one after another, and has no way to wait for them. */
static void await_discards(void)
{
    int64_t deadline_ms = clock_monotonic_ms() + DISCARDS_MS;
    struct disk_counters before;
    struct disk_counters now = counters_disk(DISK_NAME);

    do {
        before = now;
        usleep(QUIET_US);
        now = counters_disk(DISK_NAME);
    } while ((now.in_flight > 0 || now.discards != before.discards) &&
             clock_monotonic_ms() < deadline_ms);
}

void trim_finish(struct trim *trim)
{
    if (!take_garbage(trim) && !trim->due_ms)
        return;
    trim->due_ms = 0;
    if (filesystems_disk_has_discard())
        await_discards();
    else
        tell_disk_server();
}
