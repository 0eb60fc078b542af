#include "vmm/firecracker/fc_capture.h"

#include "base/file.h"
#include "base/io.h"
#include "vmm/changed_pages.h"
#include "vmm/firecracker/fc_api.h"
#include "vmm/firecracker/fc_config.h"
#include "vmm/firecracker/fc_vsock.h"
#include "vmm/mapping.h"

enum { DIFF_BLOCK_BYTES = 256 * 1024 };

static int set_state(struct vmm *vmm, const char *state, struct error *err)
{
    return fc_api_do(vmm, "PATCH", "/vm", json_pack("{s:s}", "state", state), err);
}

static int request_snapshot(struct vmm *vmm, json_t *memory_path, struct error *err)
{
    return fc_api_do(vmm, "PUT", "/snapshot/create",
                     json_pack("{s:s, s:o, s:o}", "snapshot_type", "Diff", "snapshot_path",
                               fc_config_path(FC_FD_STATE), "mem_file_path", memory_path),
                     err);
}

/*
 * Firecracker has no request for the device state alone, and a restored guest's changed pages are
 * read from its page map. But it writes and syncs the state before it opens the memory file, and a
 * failure has no side effects. So it gets a memory file that it cannot resize. That spares a copy
 * of the pages, and spares the guest the faults of KVM's dirty log.
 */
static int save_devices(struct firecracker *fc, struct error *err)
{
    AUTO(closep) int log = vmm_open_log(&fc->vmm, err);
    off_t logged = log < 0 ? -1 : lseek(log, 0, SEEK_END);

    if (logged < 0 || ftruncate(fc->state, 0) < 0)
        return log < 0 ? -1 : error_sys(err, errno, "empty the file for the device state");
    if (request_snapshot(&fc->vmm, json_string("/dev/null"), err) < 0 &&
        !strstr(err->message, "on the memory backing file"))
        return -1;
    if (lseek(fc->state, 0, SEEK_END) <= 0)
        return error_set(err, ERROR_UNSUPPORTED, "this Firecracker saves no state without memory");

    /* The expected error would later be taken for the cause of the VMM's end. */
    G_GNUC_UNUSED int ignored = ftruncate(log, logged);
    return 0;
}

/*
 * In Firecracker 1.16.1, a resume leaves vsock waiting for the
 * guest to confirm a reset that only a snapshot sends. So a paused VM gets a snapshot request
 * first, whose failure is ignored, and a running VM gets no resume.
 */
int fc_capture_ensure_running(struct firecracker *fc, struct error *err)
{
    AUTO_JSON *instance = fc_api_query(&fc->vmm, "GET", "/", NULL, err);

    if (g_strcmp0(json_get_text(instance, "state"), "Paused") != 0)
        return instance ? 0 : -1;
    save_devices(fc, err);
    return set_state(&fc->vmm, "Resumed", err);
}

/* After a boot, the first diff has every page ever written. */
static int copy_diff(int diff, struct memory_image *out, struct error *err)
{
    g_autofree char *block = g_malloc(DIFF_BLOCK_BYTES);
    off_t at = 0;
    off_t end = 0;
    int found;

    while ((found = file_next_extent(diff, &at, &end, err)) > 0) {
        for (ssize_t count; at < end; at += count) {
            count = io_pread_all(diff, block, (size_t)MIN(end - at, DIFF_BLOCK_BYTES), at);
            if (count <= 0)
                return error_sys(err, count < 0 ? errno : EIO, "read the guest's memory");
            if (memory_image_write(out, (uint64_t)at, block, (size_t)count, err) < 0)
                return -1;
        }
    }
    return found;
}

static int capture_disk(struct firecracker *fc, int to, struct error *err)
{
    if (served_disk_is_on(&fc->disk))
        return served_disk_capture(&fc->disk, to, err);

    AUTO(closep) int copy = layers_flatten(fc->vmm.dir, to, err);
    return copy < 0 ? -1 : 0;
}

/* Only a booted VM, whose memory is no mapping of an image, has Firecracker write its pages. */
static int capture_stopped(struct firecracker *fc, const struct changed_pages *pages,
                           struct vmm_state *state, struct error *err)
{
    struct vmm *vmm = &fc->vmm;
    int64_t start_us = clock_monotonic_us();

    if (set_state(vmm, "Paused", err) < 0 ||
        (fc->booted ? request_snapshot(vmm, fc_config_path(FC_FD_DIFF), err)
                    : save_devices(fc, err)) < 0)
        return -1;

    if (fc->has_devices && capture_disk(fc, state->layers, err) < 0)
        return -1;
    if ((fc->booted ? copy_diff(fc->diff, state->memory, err)
                    : mapping_capture(vmm, pages, state, -1, err)) < 0 ||
        set_state(vmm, "Resumed", err) < 0)
        return -1;
    state->stopped_ms = clock_ms_since(start_us);
    return 0;
}

static GBytes *read_state(const struct firecracker *fc, struct error *err)
{
    lseek(fc->state, 0, SEEK_SET);
    return file_read_fd(fc->state, "the device state", VMM_DEVICES_MAX_BYTES, err);
}

int fc_capture(struct vmm *vmm, struct vmm_state *state, struct error *err)
{
    struct firecracker *fc = firecracker_of(vmm);
    AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
    struct error later;

    if (!fc->booted && changed_pages_open(&pages, vmm, err) < 0)
        return -1;

    if (served_disk_is_on(&fc->disk) && served_disk_begin_capture(&fc->disk, err) < 0)
        return -1;

    int result = capture_stopped(fc, &pages, state, err);
    served_disk_end_capture(&fc->disk);
    if (result < 0)
        fc_capture_ensure_running(fc, &later);
    if (fc->has_devices && fc_vsock_connect(vmm, result < 0 ? &later : err) < 0)
        result = -1;
    if (result < 0)
        return -1;
    state->devices = read_state(fc, err);
    return state->devices ? 0 : -1;
}

/* Firecracker flushes the disk too, but only logs a failure. */
GBytes *fc_capture_halt(struct vmm *vmm, struct error *err)
{
    struct firecracker *fc = firecracker_of(vmm);

    if (set_state(vmm, "Paused", err) < 0 || save_devices(fc, err) < 0 ||
        (served_disk_is_on(&fc->disk) ? served_disk_flush(&fc->disk, err)
                                      : layers_sync(vmm->dir, err)) < 0)
        return NULL;
    return read_state(fc, err);
}

int fc_capture_proceed(struct vmm *vmm, struct error *err)
{
    return fc_capture_ensure_running(firecracker_of(vmm), err) < 0 ? -1
                                                                   : fc_vsock_connect(vmm, err);
}
