/*
 * Any change that a guest can see needs a new VMM_HARDWARE_VERSION. Keep supporting the versions
 * that were released, or their saved state will no longer load.
 */
#include "vmm/firecracker/fc_config.h"

#include "base/text.h"
#include "jail/tap.h"
#include "proto/protocol.h"
#include "vmm/disk_conn.h"
#include "vmm/firecracker/fc_api.h"

/*
 * A kernel panic reboots through the keyboard controller, which makes Firecracker exit. The
 * watchdog of the time stamp counter would wake an idle guest twice a second.
 */
#define KERNEL_ARGUMENTS                                                                  \
    "console=ttyS0 panic=-1 reboot=k no_timer_check pci=off swiotlb=noforce i8042.noaux " \
    "i8042.nokbd tsc=nowatchdog " AGENT_VSOCK_VARIABLE "=1"

enum { GUEST_CID = 3 };

json_t *fc_config_path(int fd)
{
    return json_sprintf("/proc/self/fd/%d", fd);
}

int fc_config_add_server(struct jail_spec *jail, int *fds, struct error *err)
{
    jail->fuse = (struct jail_disk_server){ .name = DISK_SERVER_NAME,
                                            .file = FC_FD_DISK,
                                            .program = FC_FD_DISK_SERVER,
                                            .listener = FC_FD_DISK_LISTENER };
    fds[FC_FD_DISK_SERVER] = disk_conn_program(err);
    return fds[FC_FD_DISK_SERVER] < 0 ? -1 : 0;
}

int fc_config_console(struct vmm *vmm, struct error *err)
{
    return fc_api_do(vmm, "PUT", "/serial",
                     json_pack("{s:o}", "serial_out_path", fc_config_path(FC_FD_CONSOLE)), err);
}

/* With the default cache type, the guest's flushes would not reach the host's disk. */
static int add_drive(struct vmm *vmm, const char *name, int fd, struct error *err)
{
    g_autofree char *path = g_strconcat("/drives/", name, NULL);

    return fc_api_do(vmm, "PUT", path,
                     json_pack("{s:s, s:o, s:b, s:b, s:s}", "drive_id", name, "path_on_host",
                               fc_config_path(fd), "is_root_device", false, "is_read_only",
                               fd != FC_FD_DISK, "cache_type", "Writeback"),
                     err);
}

static int add_pmem(struct vmm *vmm, int device, struct error *err)
{
    g_autofree char *path = g_strdup_printf("/pmem/pmem%d", device);

    return fc_api_do(vmm, "PUT", path,
                     json_pack("{s:s, s:o, s:b, s:b}", "id", strrchr(path, '/') + 1, "path_on_host",
                               fc_config_path(FC_FD_PMEM + device), "root_device", false,
                               "read_only", true),
                     err);
}

static int add_devices(struct vmm *vmm, const struct vmm_launch *launch, struct error *err)
{
    if (add_drive(vmm, "image", FC_FD_IMAGE, err) < 0 ||
        add_drive(vmm, "disk", FC_FD_DISK, err) < 0 ||
        (vmm_has_modules(launch) && add_drive(vmm, "modules", FC_FD_MODULES, err) < 0))
        return -1;
    if (vmm_has_network(launch) &&
        fc_api_do(vmm, "PUT", "/network-interfaces/net",
                  json_pack("{s:s, s:s, s:s}", "iface_id", "net", "host_dev_name", TAP_NAME,
                            "guest_mac", NET_GUEST_MAC),
                  err) < 0)
        return -1;
    for (int i = 0; i < PMEM_COUNT; i++)
        if (launch->machine->pmem_bytes[i] > 0 && add_pmem(vmm, i, err) < 0)
            return -1;
    if (vmm_has_balloon(launch) &&
        fc_api_do(vmm, "PUT", "/balloon",
                  json_pack("{s:i, s:b, s:b}", "amount_mib", 0, "deflate_on_oom", false,
                            "free_page_reporting", true),
                  err) < 0)
        return -1;
    return fc_api_do(vmm, "PUT", "/vsock",
                     json_pack("{s:i, s:s}", "guest_cid", GUEST_CID, "uds_path", FC_VSOCK_SOCKET),
                     err);
}

int fc_config_machine(struct vmm *vmm, const struct vmm_launch *launch, struct error *err)
{
    if (fc_api_do(vmm, "PUT", "/machine-config",
                  json_pack("{s:i, s:I, s:b}", "vcpu_count", launch->machine->cpus, "mem_size_mib",
                            (json_int_t)(machine_ram_bytes(launch->machine) / MIB),
                            "track_dirty_pages", true),
                  err) < 0 ||
        fc_api_do(vmm, "PUT", "/boot-source",
                  json_pack("{s:o, s:o, s:o}", "kernel_image_path", fc_config_path(FC_FD_KERNEL),
                            "initrd_path", fc_config_path(FC_FD_INITRAMFS), "boot_args",
                            json_sprintf(KERNEL_ARGUMENTS " %s", launch->arguments)),
                  err) < 0 ||
        (launch->image >= 0 && add_devices(vmm, launch, err) < 0))
        return -1;
    return 0;
}

int fc_config_start(struct vmm *vmm, struct error *err)
{
    return fc_api_do(vmm, "PUT", "/actions", json_pack("{s:s}", "action_type", "InstanceStart"),
                     err);
}

int fc_config_load(struct vmm *vmm, struct error *err)
{
    return fc_api_do(vmm, "PUT", "/snapshot/load",
                     json_pack("{s:o, s:{s:s, s:o}, s:b}", "snapshot_path",
                               fc_config_path(FC_FD_STATE), "mem_backend", "backend_type", "File",
                               "backend_path", fc_config_path(FC_FD_MEMORY), "resume_vm", true),
                     err);
}
