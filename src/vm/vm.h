/* A VMM and the connection to its guest's agent. A VM has no identity: only a sandbox does. */
#pragma once

#include "agent/agent_conn.h"
#include "net/gateway.h"
#include "resources/reservations.h"
#include "vm/capture.h"
#include "vm/throttle.h"

struct vm {
    struct vmm *vmm;
    struct agent_conn *agent;
    struct gateway *gateway;
    struct machine machine;
    struct throttle throttle; /* a VM starts with no limit */
    char generation[UUID_TEXT_BYTES];
    ino_t spare_files[2]; /* the image and the modules that a spare VMM has open */
};

/* Where and how a VM runs. The descriptors are borrowed for the call. */
struct vm_site {
    int dir;           /* an empty folder for the VM */
    int image;         /* -1 for a VM without disks, which has no agent connection either */
    int modules;       /* the kernel's modules, on hardware that has a disk for them */
    struct pmem *pmem; /* the contents of the machine's pmem devices, or NULL */
    int alarm;         /* an eventfd for agent_conn_new, or -1 */
    bool outlive;
};

/*
 * Boots a VM. `kernel` is a kernel's folder, and `layers` is the folder with the disk's layers. May
 * return before the guest is up.
 */
int vm_boot(struct vm *vm, const struct machine *machine, const struct vm_site *site, int kernel,
            int layers, const char *arguments, struct error *err);

/* Starts a VMM that has no guest yet, for a later vm_restore on the same site. */
int vm_start_spare(struct vm *vm, const struct machine *machine, const struct vm_site *site,
                   uint64_t disk_bytes, struct error *err);

/*
 * Starts a VM from a capture, in its spare VMM if it has one. The guest runs on return, with its
 * workload frozen and the gate of its agent connection closed. A NULL `generation` gives the guest
 * a new VM generation id, as some VMMs do in any case. If vm->agent is set, that connection carries
 * on with the new VM.
 */
int vm_restore(struct vm *vm, struct capture *from, const struct vm_site *site,
               const char *generation, struct error *err);

int vm_adopt(struct vm *vm, const struct vm_site *site, struct error *err);

/*
 * Starts the gateway that carries the VM's network frames, if the VM has a network device.
 * `after_loss` means that the guest's outside connections ended with an earlier daemon.
 */
int vm_connect(struct vm *vm, struct network *network, bool after_loss, struct error *err);

/*
 * Does the part of a restored VM's capture for which the guest need not stop. Pass the result,
 * which may be NULL, to vm_capture.
 */
struct capture *vm_begin_capture(struct vm *vm);

/*
 * Captures the VM as it is, into `begun` unless that is NULL. `scratch` is the folder to keep the
 * capture's layers in.
 */
struct capture *vm_capture(struct vm *vm, struct capture *begun, int scratch, struct error *err);

/*
 * Stops the VM and captures it in place: the capture reads the VM's own memory and disk, and can
 * only be stored. Whatever the result, vm_destroy or vm_proceed must follow, and the capture is of
 * no use after either.
 */
struct capture *vm_halt(struct vm *vm, int scratch, struct error *err);

/* Lets a halted VM run again. A hello must follow. */
int vm_proceed(struct vm *vm, struct error *err);

/*
 * Freezes the workload, and with `sync` makes the disk bootable without the memory. `scan` gets the
 * agent's process scan, and may be NULL. The agent then waits for a new hello, even after a
 * failure.
 */
int vm_freeze(struct vm *vm, bool sync, struct reply *scan, struct error *err);
int vm_freeze_within(struct vm *vm, bool sync, int64_t timeout_ms, struct reply *scan,
                     struct error *err);

/* Call after a failure. If the VMM has died, puts the cause of its death in `err`. Returns -1. */
int vm_explain(struct vm *vm, struct error *err);

/* Both are safe on a zeroed or a half-started VM. vm_release leaves the VMM running. */
void vm_destroy(struct vm *vm);
void vm_release(struct vm *vm);

/* As vm_destroy, but leaves the agent connection open and suspended for its other users. */
void vm_destroy_keeping_agent(struct vm *vm);

/* What an idle VM takes from the host once it runs. The evictor deals with guests that grow. */
extern const struct demand vm_start_demand;

/* How many VMs to start at once. More would only slow the reseal of each. */
int vm_start_parallelism(void);
