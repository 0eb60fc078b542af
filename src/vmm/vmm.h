/*
 * Virtual machine monitors behind one table of operations. Callers never ask which one they hold.
 *
 * All that belongs to a VM is in its folder, and the VMM listens on sockets there, so it can
 * outlive the daemon and be adopted by the next one. One thread at a time may use a `struct vmm`.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "base/process.h"
#include "memory/memory.h"
#include "vmm/program.h"

#include <glib.h>

/* See layers.h. */
#define VMM_LAYER_PREFIX "disk."
#define VMM_BASE_DISK VMM_LAYER_PREFIX "0"

enum {
    /* Names one set of virtual hardware. Saved state only loads into the set that it came from. */
    VMM_HARDWARE_VERSION = 2,
    VMM_HARDWARE_NETWORK = 2, /* the first with a network device */
    VMM_MAX_CPUS = 64,
    VMM_BOOT_TIMEOUT_MS = 180 * 1000,
};

enum accel { ACCEL_KVM, ACCEL_TCG };

struct machine {
    const struct vmm_ops *ops;
    enum accel accel;
    int hardware;
    int cpus;
    uint64_t memory_bytes;
};

/* Descriptors are borrowed for the call. */
struct vmm_launch {
    const struct machine *machine;
    int dir;                     /* the VM's own folder, empty */
    int image;                   /* -1 for a VM without disks */
    int layers;                  /* the folder of frozen layers that its disk starts from */
    struct memory_image *memory; /* may be filled and sealed as late as `resume` */
    const char *generation;      /* a UUID, for a VMM that lets us choose the generation id */
    bool outlive;                /* keeps running when the daemon ends */

    /* For a cold boot, which runs at once. Otherwise `kernel` is -1. */
    int kernel;
    int initramfs;
    const char *arguments;
};

struct vmm_state {
    int layers;                  /* in: an empty folder, which gets the frozen layers */
    struct memory_image *memory; /* in: an empty image, which gets the changed pages */
    bool memory_sealed;          /* out: it got the other pages too, and has been sealed */
    GBytes *devices;             /* out: CPU and device state */
    double stopped_ms;           /* out: from the request to stop until the vCPUs ran again */
    double disk_copy_ms;         /* out: of that */
};

/* The part that all backends share. Each embeds it as its first member. */
struct vmm {
    const struct vmm_ops *ops;
    int dir;
    struct process process;
    struct memory_image *memory; /* what lies below the pages that its guest has changed */
    uintptr_t layered_at; /* if it can map an image with several layers: where, in its process */
    struct console *console;
    uint32_t jail; /* the JAIL_* layers around it */
    /* A byte stream to the guest agent, for the caller to take once the guest runs. */
    int agent;
};

struct vmm_ops {
    const char *name;
    struct vmm_program program;
    bool needs_kvm;
    bool needs_tap;
    int max_cpus;
    const char *const *modules; /* of the guest's kernel, for devices that only this VMM has */

    /* For people: what a fork does with the disk, for a VM whose folder is beside `dir`. */
    const char *(*disk_method)(int dir);

    /* Without a kernel, the process starts but no guest instruction runs before `resume`. */
    struct vmm *(*start)(const struct vmm_launch *launch, struct error *err);
    int (*resume)(struct vmm *vmm, GBytes *devices, struct error *err);

    /* Slow work ahead of a capture, while the guest runs on. */
    int (*prepare_capture)(struct vmm *vmm, struct error *err);
    /*
     * Stops the vCPUs for as short a time as it can. They run again after a failure too. If it
     * breaks the stream to the agent, it leaves a new one. A VM that was booted has one capture.
     */
    int (*capture)(struct vmm *vmm, struct vmm_state *state, struct error *err);

    /*
     * A socket with the guest's Ethernet frames from now on: a message each, or on a stream each
     * after its length. Any thread may call.
     */
    int (*open_frames)(int dir, int pidfd, struct error *err);

    /* Reconnects to the VMM in `dir`, and lets it run if a capture had stopped it. */
    struct vmm *(*adopt)(int dir, struct error *err);

    /* Closes our side and frees `vmm`. The process is left as it is. */
    void (*release)(struct vmm *vmm);
};

/*
 * `vmm` and `accel` are names or "auto"; NULL takes RAMET_VMM and RAMET_ACCEL. A name is never
 * swapped for another. Of the sizes it sets only `cpus`.
 */
int machine_choose(const char *vmm, const char *accel, int cpus, struct machine *out,
                   struct error *err);
bool machine_is_automatic(const char *vmm);

/* [{vmm, accel}] for each pair that this host can run. */
json_t *machine_list_usable(void);

/* If "auto" would prefer a VMM that this host lacks or has too old, says so. */
bool machine_lacks_better(const struct machine *chosen, struct error *why);

/* That its VMM is there and new enough, and that the jail works. */
int machine_check(const struct machine *machine, struct error *err);

/* For names that were stored. Checks nothing about this host. */
int machine_from_names(const char *vmm, const char *accel, struct machine *out, struct error *err);
const char *accel_name(enum accel accel);

/* Changes with the model and the features of this host's CPU. */
struct digest machine_host_cpu(void);

/* A layer was written by a VMM or came in an archive. Refuses one that is not safe to open. */
int vmm_check_layer(int fd, int index, uint64_t disk_bytes, struct error *err);

/* Kills the process, waits for it, and releases. The folder stays. */
void vmm_destroy(struct vmm *vmm);
DEFINE_CLEANUP(struct vmm *, vmm_destroy)

/* Kills whatever VMM the folder names. */
void vmm_reap(int dir);

/* If the process ends within `wait_ms`, replaces `err` by why it did and returns true. */
bool vmm_explain_exit(struct vmm *vmm, int wait_ms, struct error *err);

/* After a failure: if the VMM's death lies behind it, says that instead. */
void vmm_explain(struct vmm *vmm, struct error *err);

/* What the guest's console and the VMM have printed, made safe for a terminal. */
char *vmm_console_text(int dir);
char *vmm_log_text(int dir);

/* Keeps the VMM's own log within its bound. */
void vmm_trim_log(int dir);
