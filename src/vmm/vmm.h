/*
 * Virtual machine monitors behind one table of operations, so callers never ask which VMM they use.
 *
 * All files of a VM are in its folder, and the VMM listens on sockets there. So a VMM can outlive
 * the daemon and be adopted by the next daemon. One thread at a time may use a `struct vmm`.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "base/process.h"
#include "jail/jail.h"
#include "memory/memory.h"
#include "vmm/layers.h"
#include "vmm/meter.h"
#include "vmm/pmem.h"
#include "vmm/program.h"

#include <glib.h>

enum {
    /* The version of the virtual hardware. Saved state loads only into the version it came from. */
    VMM_HARDWARE_VERSION = 3,
    VMM_HARDWARE_OLDEST = 2,
    VMM_HARDWARE_MODULES = 3, /* The first version with a disk for the kernel's modules. */
    VMM_MAX_CPUS = 64,
    VMM_DEVICES_MAX_BYTES = 16 * 1024 * 1024,
    VMM_BOOT_TIMEOUT_MS = 180 * 1000,
};

enum accel { ACCEL_KVM, ACCEL_TCG };

struct machine {
    const struct vmm_ops *ops;
    enum accel accel;
    int hardware;
    int cpus;
    uint64_t memory_bytes; /* For the guest's own use; see machine_ram_bytes. */
    uint64_t pmem_bytes[PMEM_COUNT];
    /* These two are set only in a capture's machine, and choose the binary that can load it. */
    struct snapshot_version snapshot_version;
    int64_t binary_bytes; /* The size of the binary that saved it, where no version is known. */
};

/* What `start` needs. The descriptors are borrowed for the duration of the call. */
struct vmm_launch {
    const struct machine *machine;
    int dir;                     /* The VM's own folder, which must be empty. */
    int image;                   /* The root image, or -1 for a VM without disks. */
    int modules;                 /* The kernel's modules, if vmm_has_modules. */
    struct pmem *pmem;           /* The contents of those devices, or NULL. */
    int layers;                  /* The folder of read-only layers that the disk starts from. */
    struct memory_image *memory; /* May be filled and sealed as late as `resume`. */
    const char *generation;      /* A UUID, for a VMM that lets us choose the generation id. */
    bool outlive;                /* The VMM keeps running when the daemon ends. */
    /* Leaves out the network device, for tests on a host without /dev/net/tun. */
    bool without_network;
    /*
     * If not 0, the size of the disk of a spare VMM, which starts before its guest is known. It has
     * no `layers`, and its `memory` is an empty image. See `assign`.
     */
    uint64_t spare_disk_bytes;

    /* These three are for a cold boot, which runs at once. For a restore, `kernel` is -1. */
    int kernel;
    int initramfs;
    const char *arguments;
};

/* The arguments and results of `capture`. */
struct vmm_state {
    int layers; /* In: an empty folder, which gets the read-only layers. */
    /* In: an empty image, which gets the changed pages. Out: that, or a patch in its place. */
    struct memory_image *memory;
    bool memory_whole; /* Out: `memory` has all other pages too, and can no longer change. */
    GBytes *devices;   /* Out: the CPU and device state. */
    double stopped_ms; /* Out: from the request to stop until the vCPUs ran again. */
};

/* A limit on the reads and the writes of the writable disk together. */
struct disk_limit {
    struct disk_rate {
        int64_t per_second; /* 0 for no limit. */
        int64_t allowance;  /* How much may pass at once, one time, before the rate applies. */
    } bytes, operations;
};

/* The state that all backends share. Each backend's struct has this as its first member. */
struct vmm {
    const struct vmm_ops *ops;
    int dir;
    struct process process;
    struct memory_image *memory; /* The image that the guest's changed pages overlay. */
    /* The address of the guest's memory in the VMM, or 0 if the VMM can map only flat images. */
    uintptr_t mapped_at;
    struct memory_image *patch; /* To be written over `memory` before the guest runs, or NULL. */
    /*
     * Of struct memory_run: where a patch has been written. What `memory` has there is an
     * ancestor's, and must reach no capture, whatever the VMM does with its mappings.
     */
    GArray *patched;
    uint64_t copied_bytes; /* By the captures since the guest was last put on an image. */
    uint64_t own_bytes;    /* The VMM's private memory beside the guest's, when last known, or 0. */
    struct pmem_backing pmem;
    struct console *console;
    int disk_server;                          /* The connection of disk_conn.h, or -1. */
    struct meter *meter;                      /* Borrowed, or NULL; see vmm_set_meter. */
    struct snapshot_version snapshot_version; /* Of the state that this process saves. */
    uint32_t jail;                            /* The JAIL_* mechanisms that confine the process. */
    bool rebooted; /* Set by vmm_explain if the VMM has ended because its guest rebooted. */
    /* A byte stream to the guest agent. The caller takes ownership once the guest runs. */
    int agent;
};

struct vmm_ops {
    const char *name;
    struct vmm_program program;
    bool needs_kvm;
    bool needs_tap;
    bool saves_disk_limit; /* Its device state has the limit, and a restore brings that back. */
    int max_cpus;
    const char *const *modules; /* Guest kernel modules for the devices that only this VMM has. */

    /* Tells users what a fork does with the disk, for VMs on the filesystem of `dir`. */
    const char *(*disk_method)(int dir);
    /* May be NULL. Fails if this host keeps the VMM from forking cheaply or from mapping images. */
    int (*check_host)(struct error *err);
    /* Whether, on this host, a restored VM can have a memory image of several segments. */
    bool (*has_mapper)(void);

    /* Starts the VMM. Without a kernel, no guest instruction runs before `resume`. */
    struct vmm *(*start)(const struct vmm_launch *launch, struct error *err);
    /* Gives a spare VMM what its launch left out. `memory` may be sealed as late as `resume`. */
    int (*assign)(struct vmm *vmm, struct memory_image *memory, int layers, struct error *err);
    /* Loads the CPU and device state, and lets the guest run. */
    int (*resume)(struct vmm *vmm, GBytes *devices, struct error *err);

    /* Replaces the limit of a VM that has been resumed, and forgets what the guest has used. */
    int (*limit_disk)(struct vmm *vmm, const struct disk_limit *limit, struct error *err);

    /* Does the slow work that precedes a capture, while the guest keeps running. */
    int (*prepare_capture)(struct vmm *vmm, struct error *err);
    /*
     * Saves the VM's state, and stops the vCPUs as briefly as possible to do so. They run again
     * after a failure too. A backend that breaks the stream to the agent leaves a new stream in
     * vmm->agent. A VM that was booted, not restored, can be captured only once.
     */
    int (*capture)(struct vmm *vmm, struct vmm_state *state, struct error *err);

    /*
     * Stops a restored VM's vCPUs, and returns the CPU and device state. The memory and the disk
     * stay where they are, and can be read there. Whatever the result, the caller then destroys the
     * VMM or calls `proceed`, which may leave a new stream in vmm->agent.
     */
    GBytes *(*halt)(struct vmm *vmm, struct error *err);
    int (*proceed)(struct vmm *vmm, struct error *err);

    /*
     * Returns a socket that carries the guest's Ethernet frames from now on. On a stream socket
     * each frame follows its length; otherwise each message is a frame. Any thread may call.
     */
    int (*open_frames)(int dir, int pidfd, struct error *err);

    /* Reconnects to the VMM in `dir`, and restarts the vCPUs if a capture had left them stopped. */
    struct vmm *(*adopt)(int dir, struct error *err);

    /* Closes the daemon's descriptors and frees `vmm`. The VMM's process is left running. */
    void (*release)(struct vmm *vmm);
};

/*
 * Chooses a VMM and an accelerator that this host can run. `vmm` and `accel` are each a name,
 * "auto", or NULL to use RAMET_VMM and RAMET_ACCEL. An explicit name that cannot be used is an
 * error, and is never replaced by another. The caller sets out->memory_bytes.
 */
int machine_choose(const char *vmm, const char *accel, int cpus, struct machine *out,
                   struct error *err);
/* Whether machine_choose would pick the VMM itself for this argument. */
bool machine_is_automatic(const char *vmm);

/* Returns a new array with {vmm, accel, snapshot_versions} for each pair that can run here. */
json_t *machine_list_usable(void);

/* Returns true, with the reason, if "auto" would prefer a VMM that it cannot take on this host. */
bool machine_lacks_better(const struct machine *chosen, struct error *why);

/* Checks that the machine's VMM is installed and new enough, and that the jail works. */
int machine_check(const struct machine *machine, struct error *err);

/* The size of the guest's memory, which includes what the pmem devices cost its kernel. */
uint64_t machine_ram_bytes(const struct machine *machine);

/* Builds a machine from stored names. Does not check that this host can run it. */
int machine_from_names(const char *vmm, const char *accel, struct machine *out, struct error *err);
const char *accel_name(enum accel accel);

/*
 * Returns a digest of the model name and the flags in /proc/cpuinfo. Releases that record no CPUID
 * know a CPU only by this digest, in their manifests and on their nodes of a cluster.
 */
struct digest machine_cpuinfo_digest(void);

/* Has `meter` follow a VMM whose guest runs, until the VMM is destroyed or released. */
void vmm_set_meter(struct vmm *vmm, struct meter *meter);

/* Kills the VMM, waits for it to end, and frees `vmm`. The VM's folder stays. */
void vmm_destroy(struct vmm *vmm);
DEFINE_CLEANUP(struct vmm *, vmm_destroy)

/* Kills the VMM that was started in `dir`, if it still runs, and removes its cgroup. */
void vmm_reap(int dir);

/* If the VMM ends within `wait_ms`, replaces `err` with the cause and returns true. */
bool vmm_explain_exit(struct vmm *vmm, int wait_ms, struct error *err);

/* Call after a failure. If the VMM has died, replaces `err` with the cause of its death. */
void vmm_explain(struct vmm *vmm, struct error *err);

/* Return what the guest's console and the VMM have printed, made safe for a terminal. */
char *vmm_console_text(int dir);
char *vmm_log_text(int dir);

/* Returns the version of the state that the VMM in `dir` saves. Any thread may call. */
struct snapshot_version vmm_snapshot_version(int dir);

/* Keeps the VMM's own log within its bound. */
void vmm_trim_log(int dir);

/* The rest is for backends only: the shared part of starting, adopting and releasing a VMM. */

/* Initializes the shared part of a VMM. Afterwards `release` is safe, even if this call failed. */
int vmm_init(struct vmm *vmm, const struct vmm_ops *ops, int dir, struct error *err);
void vmm_clear(struct vmm *vmm);

/* Gives the VM its layers, or a spare VMM its top layer. */
int vmm_begin_disk(const struct vmm *vmm, const struct vmm_launch *launch, struct layers *layers,
                   struct error *err);

/* Starts the VMM in its jail. Sets fds[0] to fds[2] and the jail's limits itself. */
int vmm_spawn(struct vmm *vmm, const struct vmm_launch *launch, struct jail_spec jail,
              const char *const *argv, int *fds, int fd_count, struct error *err);

/* Finds the VMM's process, its jail's mechanisms and its snapshot version in the VM's folder. */
int vmm_find(struct vmm *vmm, struct error *err);

/* `image` may be a patch; see patch.h. Empties vmm->patched. */
void vmm_set_memory(struct vmm *vmm, struct memory_image *image);

/* Returns a new descriptor of the log that the VMM appends to. */
int vmm_open_log(const struct vmm *vmm, struct error *err);

/* Opens, for reading, the file that the VMM has open as descriptor `number`. */
int vmm_open_descriptor(const struct vmm *vmm, int number, struct error *err);

static inline bool vmm_has_network(const struct vmm_launch *launch)
{
    return launch->image >= 0 && !launch->without_network;
}

static inline bool vmm_has_modules(const struct vmm_launch *launch)
{
    return launch->image >= 0 && launch->machine->hardware >= VMM_HARDWARE_MODULES;
}

/* The balloon is never inflated. The guest only reports its free pages through it. */
static inline bool vmm_has_balloon(const struct vmm_launch *launch)
{
    return vmm_has_modules(launch);
}

static inline bool vmm_has_pmem(const struct machine *machine)
{
    return machine->pmem_bytes[PMEM_IMAGE] > 0 || machine->pmem_bytes[PMEM_MOUNTS] > 0;
}
