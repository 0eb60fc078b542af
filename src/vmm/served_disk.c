#include "vmm/served_disk.h"

#include "base/file.h"
#include "base/log.h"
#include "base/socket.h"
#include "vmm/disk_conn.h"
#include "vmm/qcow2.h"

#include <assert.h>

enum { MERGE_MS = 600 * 1000 };

static_assert((int)LAYERS_MAX <= (int)DISK_MAX_FILES && (int)LAYERS_MAX <= (int)SOCKET_MAX_FDS,
              "one message has all layers");

/* The top layer keeps its mode, so that it can be opened for the server again. */
static int serve_layers(struct served_disk *disk, const struct layers *layers, struct error *err)
{
    int fds[LAYERS_MAX];
    struct error ignored;

    if (layers_open_all(layers, true, fds, err) < 0)
        return -1;

    int result = disk_conn_ask(disk->vmm, &(struct disk_request){ .op = DISK_OPEN }, fds,
                               layers->count, err);
    for (int i = 0; i < layers->count; i++) {
        if (result == 0 && i < layers->count - 1)
            file_protect(fds[i], &ignored);
        close(fds[i]);
    }
    return result;
}

int served_disk_serve(struct served_disk *disk, struct error *err)
{
    return serve_layers(disk, &disk->layers, err);
}

/*
 * The folder is a right disk at every moment: a layer that the server had not yet taken is empty,
 * and one that it had just dropped is redundant. Only a half-made layer has to go.
 */
int served_disk_adopt(struct served_disk *disk, struct error *err)
{
    struct layers *layers = &disk->layers;
    int dir = disk->vmm->dir;

    if (layers_scan(layers, dir, err) < 0)
        return -1;
    if (!served_disk_is_on(disk))
        return 0;

    /* A server that cannot flush has written to its top layer, and so has taken no empty one. */
    if (served_disk_flush(disk, err) < 0) {
        if (err->kind == ERROR_NOT_RUNNING)
            return -1;
        if (layers_top_is_empty(layers))
            layers_remove(layers, layers->count - 1);
        log_warn("an adopted guest runs on, but its disk server could not %s", err->message);
        return 0;
    }

    AUTO(closep) int top = layers_open(layers, layers->count - 1, false, err);
    if (top < 0)
        return -1;
    if (layers->count > 2 && qcow2_is_half_made(top))
        layers_remove(layers, layers->count - 1);
    return layers_sync(dir, err) < 0 ? -1 : served_disk_serve(disk, err);
}

int served_disk_flush(struct served_disk *disk, struct error *err)
{
    return disk_conn_ask(disk->vmm, &(struct disk_request){ .op = DISK_FLUSH }, NULL, 0, err);
}

/* The server serves the guest between the steps. */
static int merge_above(struct served_disk *disk, int base, struct error *err)
{
    struct disk_request request = { .op = DISK_MERGE, .index = (uint32_t)base };
    int64_t deadline_ms = clock_monotonic_ms() + MERGE_MS;
    struct layers *layers = &disk->layers;
    struct layers merged = *layers;
    int64_t size = layers_disk_bytes(layers->dir, err);

    if (size < 0)
        return -1;
    while (request.offset < (uint64_t)size) {
        if (clock_monotonic_ms() > deadline_ms)
            return error_set(err, ERROR_TIMEOUT, "it took over %d s", MERGE_MS / 1000);
        if (disk_conn_ask(disk->vmm, &request, NULL, 0, err) < 0)
            return -1;
    }
    merged.numbers[base + 1] = layers_top(layers);
    merged.count = base + 2;
    if (serve_layers(disk, &merged, err) < 0)
        return -1;
    while (layers->count > merged.count)
        layers_remove(layers, layers->count - 2);
    return 0;
}

/* A VMM flushes the disk as it stops. Flushing first does most of that while the guest runs. */
int served_disk_settle(struct served_disk *disk, struct error *err)
{
    int base = layers_choose_merge(&disk->layers);

    if (base >= 0 && merge_above(disk, base, err) < 0)
        return error_wrap(err, "merge the disk's layers");
    return served_disk_flush(disk, err);
}

/* The guest's next flush reaches only the new layer, so that layer's name must be on disk. */
int served_disk_begin_capture(struct served_disk *disk, struct error *err)
{
    if (disk->has_next_top || layers_top_is_empty(&disk->layers))
        return 0;
    if (layers_push(&disk->layers, err) < 0)
        return -1;
    disk->has_next_top = true;
    if (layers_sync(disk->layers.dir, err) == 0)
        return 0;
    served_disk_end_capture(disk);
    return -1;
}

int served_disk_capture(struct served_disk *disk, int to, struct error *err)
{
    /* The guest may have made its first write since the capture began. */
    if (served_disk_begin_capture(disk, err) < 0 ||
        (disk->has_next_top && served_disk_serve(disk, err) < 0))
        return -1;
    disk->has_next_top = false;
    return layers_link(&disk->layers, disk->layers.count - 1, to, err);
}

void served_disk_end_capture(struct served_disk *disk)
{
    if (disk->has_next_top)
        layers_remove(&disk->layers, disk->layers.count - 1);
    disk->has_next_top = false;
}
