#include "vmm/firecracker/firecracker.h"

#include "base/io.h"
#include "vmm/cpuid.h"
#include "vmm/disk_conn.h"
#include "vmm/firecracker/fc_api.h"
#include "vmm/firecracker/fc_capture.h"
#include "vmm/firecracker/fc_config.h"
#include "vmm/firecracker/fc_host.h"
#include "vmm/firecracker/fc_launch.h"
#include "vmm/firecracker/fc_memory.h"
#include "vmm/firecracker/fc_vsock.h"
#include "vmm/mapping.h"
#include "vmm/pmem_files.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

enum { MAX_CPUS = 32, MAX_STALE_FRAMES = 65536, LEAST_BUCKET_BYTES = 1280 * 1024 };

static void firecracker_release(struct vmm *vmm)
{
    closep(&firecracker_of(vmm)->state);
    closep(&firecracker_of(vmm)->diff);
    vmm_clear(vmm);
    g_free(vmm);
}

static int firecracker_new(int dir, struct vmm **out, struct error *err)
{
    struct firecracker *fc = g_new0(struct firecracker, 1);

    fc->state = fc->diff = -1;
    fc->disk = (struct served_disk){ .vmm = &fc->vmm };
    *out = &fc->vmm;
    return vmm_init(&fc->vmm, &firecracker_ops, dir, err);
}

/* Firecracker puts pmem devices at 512 GiB. */
enum { PMEM_ADDRESS_BITS = 40 };

static int firecracker_check_host(struct error *err)
{
    const struct cpuid cpu = cpuid_of_host();

    if (cpuid_is_known(&cpu) && cpu.address_bits < PMEM_ADDRESS_BITS)
        return error_set(err, ERROR_UNSUPPORTED,
                         "Firecracker needs physical addresses of %d bits for imported images and "
                         "volumes, and this CPU has %d",
                         PMEM_ADDRESS_BITS, cpu.address_bits);
    if (fc_host_check_fuse(err) < 0)
        return error_wrap(err, "Firecracker would copy the whole disk at each fork");
    if (fc_host_check_ptrace(err) < 0)
        return error_wrap(err, "Firecracker would copy all memory at each fork");
    return 0;
}

static int start_guest(struct firecracker *fc, struct error *err)
{
    struct vmm *vmm = &fc->vmm;

    if (fc->gets_mapper)
        return fc_memory_start(vmm, fc->booted, err);
    if (pmem_fill(vmm, err) < 0)
        return -1;
    if (fc->booted)
        return fc_config_start(vmm, err);
    return mapping_begin(vmm, err) < 0 ? -1 : fc_config_load(vmm, err);
}

static struct vmm *firecracker_start(const struct vmm_launch *launch, struct error *err)
{
    AUTO(vmm_destroyp) struct vmm *vmm = NULL;

    if ((launch->spare_disk_bytes && firecracker_check_host(err) < 0) ||
        firecracker_new(launch->dir, &vmm, err) < 0)
        return NULL;

    struct firecracker *fc = firecracker_of(vmm);
    fc->has_devices = launch->image >= 0;
    fc->booted = launch->kernel >= 0;
    if (fc_launch(fc, launch, err) < 0 || fc_launch_read_console(vmm, err) < 0)
        return NULL;
    if ((served_disk_is_on(&fc->disk) && served_disk_serve(&fc->disk, err) < 0) ||
        fc_config_console(vmm, err) < 0) {
        vmm_explain(vmm, err);
        return NULL;
    }
    if (fc->booted && (fc_config_machine(vmm, launch, err) < 0 || start_guest(fc, err) < 0 ||
                       (fc->has_devices && fc_vsock_await(vmm, err) < 0))) {
        vmm_explain(vmm, err);
        error_wrap(err, "boot");
        return NULL;
    }
    return TAKE(vmm);
}

static int firecracker_assign(struct vmm *vmm, struct memory_image *memory, int layers,
                              struct error *err)
{
    struct served_disk *disk = &firecracker_of(vmm)->disk;

    vmm_set_memory(vmm, memory);
    return layers_put_under(&disk->layers, layers, err) < 0 ? -1 : served_disk_serve(disk, err);
}

static int firecracker_resume(struct vmm *vmm, GBytes *devices, struct error *err)
{
    struct firecracker *fc = firecracker_of(vmm);

    if (io_pwrite_all(fc->state, g_bytes_get_data(devices, NULL), g_bytes_get_size(devices), 0) < 0)
        return error_sys(err, errno, "hand over the device state");
    if (start_guest(fc, err) < 0)
        return -1;
    return fc->has_devices ? fc_vsock_connect(vmm, err) : 0;
}

/* A bucket has a second's worth, or more if that is below `least`. A size of 0 removes it. */
static json_t *bucket(const struct disk_rate *rate, int64_t least)
{
    int64_t seconds = rate->per_second ? (least + rate->per_second - 1) / rate->per_second : 0;

    return json_pack("{s:I, s:I, s:I}", "size", (json_int_t)seconds * rate->per_second,
                     "refill_time", (json_int_t)seconds * 1000, "one_time_burst",
                     (json_int_t)rate->allowance);
}

/*
 * A request that is larger than the bucket blocks the disk until it has been paid for, and no new
 * limit ends that wait. So the bucket has room for the largest request of a Linux guest.
 */
static int firecracker_limit_disk(struct vmm *vmm, const struct disk_limit *limit,
                                  struct error *err)
{
    return fc_api_do(vmm, "PATCH", "/drives/disk",
                     json_pack("{s:s, s:{s:o, s:o}}", "drive_id", "disk", "rate_limiter",
                               "bandwidth", bucket(&limit->bytes, LEAST_BUCKET_BYTES), "ops",
                               bucket(&limit->operations, 1)),
                     err);
}

static int firecracker_prepare_capture(struct vmm *vmm, struct error *err)
{
    struct served_disk *disk = &firecracker_of(vmm)->disk;

    return served_disk_is_on(disk) ? served_disk_settle(disk, err) : layers_sync(vmm->dir, err);
}

/* Drops the stale frames that the socket has queued since the guest began to run. */
static int firecracker_open_frames(int dir, int pidfd, struct error *err)
{
    AUTO(closep) int frames = pidfd_getfd(pidfd, FC_FD_FRAMES, 0);
    int domain = 0;

    (void)dir;
    if (frames < 0 ||
        getsockopt(frames, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){ sizeof(domain) }) < 0 ||
        domain != AF_PACKET)
        return error_sys(err, errno, "reach Firecracker's tap device");
    for (int i = 0; i < MAX_STALE_FRAMES && recv(frames, NULL, 0, MSG_DONTWAIT) >= 0;)
        i++;
    return take_fd(&frames);
}

/*
 * Opens one of the VMM's memfds for writing. Any other file is refused, because a hostile VMM may
 * have put a file of its choice at that descriptor number.
 */
static int find_anonymous(struct vmm *vmm, int number, struct error *err)
{
    AUTO(closep) int file = vmm_open_descriptor(vmm, number, err);

    if (file < 0)
        return -1;
    /* For any other file, F_GET_SEALS returns -1 or, on tmpfs, F_SEAL_SEAL. Both have this bit. */
    if (fcntl(file, F_GET_SEALS) & F_SEAL_SEAL)
        return error_set(err, ERROR_INTERNAL, "Firecracker has lost its descriptor %d", number);

    int fd = open(io_fd_path(file, NULL).text, O_RDWR | O_CLOEXEC);
    return fd < 0 ? error_sys(err, errno, "open Firecracker's descriptor %d", number) : fd;
}

static struct vmm *firecracker_adopt(int dir, struct error *err)
{
    AUTO(vmm_destroyp) struct vmm *vmm = NULL;

    if (firecracker_new(dir, &vmm, err) < 0)
        return NULL;

    struct firecracker *fc = firecracker_of(vmm);
    fc->has_devices = true;
    if (vmm_find(vmm, err) < 0 || disk_conn_adopt(vmm, err) < 0 ||
        mapping_adopt(vmm, FC_FD_MEMORY, err) < 0 || served_disk_adopt(&fc->disk, err) < 0 ||
        fc_launch_read_console(vmm, err) < 0 ||
        (fc->state = find_anonymous(vmm, FC_FD_STATE, err)) < 0 ||
        fc_capture_ensure_running(fc, err) < 0 || fc_vsock_connect(vmm, err) < 0)
        return NULL;
    return TAKE(vmm);
}

static const char *firecracker_disk_method(int dir)
{
    struct error ignored;

    if (fc_host_check_fuse(&ignored) == 0)
        return "a fork shares its parent's disk layers through FUSE, and copies none";

    AUTO(closep) int source = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    AUTO(closep) int copy = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

    if (ioctl(copy, FICLONE, source) == 0)
        return "each sandbox's disk is a reflink";
    return "each sandbox's disk is a sparse copy, which takes time and space as it fills; "
           "with RAMET_HOME on XFS or Btrfs it would be a reflink";
}

static bool has_mapper(void)
{
    struct error ignored;

    return fc_host_check_ptrace(&ignored) == 0;
}

const struct vmm_ops firecracker_ops = {
    .name = "firecracker",
    .program = { .title = "Firecracker",
                 .command = "firecracker",
                 .variable = "RAMET_FIRECRACKER",
                 .older_variable = "RAMET_FIRECRACKER_OLDER",
                 .snapshot_version_option = "--snapshot-version",
                 .where_to_get =
                     "get it from https://github.com/firecracker-microvm/firecracker/releases, "
                     "and put it on PATH as firecracker or name it in RAMET_FIRECRACKER",
                 .before_version = "Firecracker v",
                 .oldest = { 1, 16, 1 } },
    .needs_kvm = true,
    .needs_tap = true,
    .saves_disk_limit = true,
    .max_cpus = MAX_CPUS,
    .modules = (const char *const[]){ "virtio_mmio", "vmw_vsock_virtio_transport", NULL },
    .disk_method = firecracker_disk_method,
    .has_mapper = has_mapper,
    .check_host = firecracker_check_host,
    .start = firecracker_start,
    .assign = firecracker_assign,
    .resume = firecracker_resume,
    .limit_disk = firecracker_limit_disk,
    .prepare_capture = firecracker_prepare_capture,
    .capture = fc_capture,
    .halt = fc_capture_halt,
    .proceed = fc_capture_proceed,
    .open_frames = firecracker_open_frames,
    .adopt = firecracker_adopt,
    .release = firecracker_release,
};
