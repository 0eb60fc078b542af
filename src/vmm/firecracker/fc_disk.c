#include "vmm/firecracker/fc_disk.h"

#include "base/embedded.h"
#include "base/file.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/text.h"
#include "vmm/disk_server/wire.h"
#include "vmm/firecracker/fc_config.h"
#include "vmm/qcow2.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/socket.h>

#define SERVER_NAME "ramet-disk"
#define SERVER_SOCKET "layers.sock"

enum { ANSWER_MS = 600 * 1000, MERGE_MS = 600 * 1000 };

static_assert((int)LAYERS_MAX <= (int)DISK_MAX_LAYERS && (int)LAYERS_MAX <= (int)SOCKET_MAX_FDS,
              "one message has all layers");

int fc_disk_add_server(struct jail_spec *jail, int *fds, struct error *err)
{
    jail->fuse =
        (struct jail_fuse){ SERVER_NAME, FC_FD_DISK, FC_FD_DISK_SERVER, FC_FD_DISK_LISTENER };
    fds[FC_FD_DISK_SERVER] =
        embedded_open(SERVER_NAME, embedded_disk_server, embedded_disk_server_end, err);
    return fds[FC_FD_DISK_SERVER] < 0 ? -1 : 0;
}

int fc_disk_listen(struct fc_disk *disk, const struct vmm_launch *launch, struct error *err)
{
    AUTO(closep) int listener = socket_listen(disk->vmm->dir, SERVER_SOCKET, err);

    if (listener < 0 || (disk->server = socket_connect(disk->vmm->dir, SERVER_SOCKET, err)) < 0 ||
        vmm_begin_disk(disk->vmm, launch, &disk->layers, err) < 0)
        return -1;
    return take_fd(&listener);
}

/*
 * Without an answer, nobody knows which layer the server writes to. So the connection is then cut,
 * which makes the console's thread kill the VMM.
 */
static int ask(struct fc_disk *disk, struct disk_request *request, const int *fds, int fd_count,
               struct error *err)
{
    struct wait wait = wait_for_ms(ANSWER_MS);
    struct disk_reply reply;

    if (socket_send_many(disk->server, request, sizeof(*request), fds, fd_count, wait, err) < 0 ||
        wait_fd(wait, disk->server, POLLIN, err) < 0 ||
        recv(disk->server, &reply, sizeof(reply), MSG_DONTWAIT) != sizeof(reply)) {
        shutdown(disk->server, SHUT_RDWR);
        return error_set(err, ERROR_NOT_RUNNING, "its disk server did not answer");
    }
    request->offset = reply.offset;
    if (!reply.failed)
        return 0;

    g_autofree char *why =
        text_printable(reply.message, (gssize)strnlen(reply.message, sizeof(reply.message)));
    error_set(err, reply.errnum == ENOSPC ? ERROR_NO_SPACE : ERROR_INTERNAL, "%s", why);
    err->errnum = reply.errnum;
    return -1;
}

/* The top layer keeps its mode, so that it can be opened for the server again. */
static int serve_layers(struct fc_disk *disk, const struct layers *layers, struct error *err)
{
    int fds[LAYERS_MAX];
    struct error ignored;

    if (layers_open_all(layers, true, fds, err) < 0)
        return -1;

    int result = ask(disk, &(struct disk_request){ .op = DISK_OPEN }, fds, layers->count, err);
    for (int i = 0; i < layers->count; i++) {
        if (result == 0 && i < layers->count - 1)
            file_protect(fds[i], &ignored);
        close(fds[i]);
    }
    return result;
}

int fc_disk_serve(struct fc_disk *disk, struct error *err)
{
    return disk->server < 0 ? 0 : serve_layers(disk, &disk->layers, err);
}

/*
 * The folder is a right disk at every moment: a layer that the server had not yet taken is empty,
 * and one that it had just dropped is redundant. Only a half-made layer has to go.
 */
int fc_disk_adopt(struct fc_disk *disk, struct error *err)
{
    struct layers *layers = &disk->layers;
    int dir = disk->vmm->dir;

    if (faccessat(dir, SERVER_SOCKET, F_OK, 0) < 0)
        return 0;
    if ((disk->server = socket_connect(dir, SERVER_SOCKET, err)) < 0 ||
        layers_scan(layers, dir, err) < 0)
        return error_wrap(err, "its disk server");

    /* A server that cannot flush has written to its top layer, and so has taken no empty one. */
    if (fc_disk_flush(disk, err) < 0) {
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
    return layers_sync(dir, err) < 0 ? -1 : fc_disk_serve(disk, err);
}

int fc_disk_flush(struct fc_disk *disk, struct error *err)
{
    if (disk->server < 0)
        return layers_sync(disk->vmm->dir, err);
    return ask(disk, &(struct disk_request){ .op = DISK_FLUSH }, NULL, 0, err);
}

/* The server serves the guest between the steps. */
static int merge_above(struct fc_disk *disk, int base, struct error *err)
{
    struct disk_request request = { .op = DISK_MERGE, .base = (uint32_t)base };
    int64_t deadline_ms = clock_monotonic_ms() + MERGE_MS;
    struct layers *layers = &disk->layers;
    struct layers merged = *layers;
    int64_t size = layers_disk_bytes(layers->dir, err);

    if (size < 0)
        return -1;
    while (request.offset < (uint64_t)size) {
        if (clock_monotonic_ms() > deadline_ms)
            return error_set(err, ERROR_TIMEOUT, "it took over %d s", MERGE_MS / 1000);
        if (ask(disk, &request, NULL, 0, err) < 0)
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

/* A Firecracker snapshot flushes the disk. Flushing first does most of that while the guest runs.
 */
int fc_disk_settle(struct fc_disk *disk, struct error *err)
{
    int base = layers_choose_merge(&disk->layers);

    if (base >= 0 && merge_above(disk, base, err) < 0)
        return error_wrap(err, "merge the disk's layers");
    return fc_disk_flush(disk, err);
}

/* The guest's next flush reaches only the new layer, so that layer's name must be on disk. */
int fc_disk_begin_capture(struct fc_disk *disk, struct error *err)
{
    if (disk->server < 0 || disk->has_next_top || layers_top_is_empty(&disk->layers))
        return 0;
    if (layers_push(&disk->layers, err) < 0)
        return -1;
    disk->has_next_top = true;
    if (layers_sync(disk->layers.dir, err) == 0)
        return 0;
    fc_disk_end_capture(disk);
    return -1;
}

int fc_disk_capture(struct fc_disk *disk, int to, struct error *err)
{
    if (disk->server < 0) {
        AUTO(closep) int copy = layers_flatten(disk->vmm->dir, to, err);

        return copy < 0 ? -1 : 0;
    }
    /* The guest may have made its first write since the capture began. */
    if (fc_disk_begin_capture(disk, err) < 0 ||
        (disk->has_next_top && fc_disk_serve(disk, err) < 0))
        return -1;
    disk->has_next_top = false;
    return layers_link(&disk->layers, disk->layers.count - 1, to, err);
}

void fc_disk_end_capture(struct fc_disk *disk)
{
    if (disk->has_next_top)
        layers_remove(&disk->layers, disk->layers.count - 1);
    disk->has_next_top = false;
}
