/* A VMM and the link to its guest's agent. It has no identity: that is a sandbox's. */
#pragma once

#include "agent/agent_conn.h"
#include "net/gateway.h"
#include "resources/reservations.h"
#include "vm/capture.h"

struct vm {
    struct vmm *vmm;
    struct agent_conn *agent;
    struct gateway *gateway;
    struct machine machine;
    char generation[UUID_TEXT_BYTES];
};

/* Descriptors are borrowed for the call. */
struct vm_site {
    int dir;   /* an empty folder for the VM */
    int image; /* -1 for a VM without disks, which has no link either */
    int alarm; /* an eventfd for agent_conn_new, or -1 */
    bool outlive;
};

/* `kernel` is a kernel's folder, and `layers` holds the disk. May return before the guest is up. */
int vm_boot(struct vm *vm, const struct machine *machine, const struct vm_site *site, int kernel,
            int layers, const char *arguments, struct error *err);

/*
 * The guest runs on return, with its workload frozen and the link's gate closed.
 * `generation` NULL gives it a new VM generation id, as some VMMs do in any case.
 */
int vm_restore(struct vm *vm, struct capture *from, const struct vm_site *site,
               const char *generation, struct error *err);

int vm_adopt(struct vm *vm, const struct vm_site *site, struct error *err);

/* Lets its frames through, if it has a network device. `after_loss`: of an earlier daemon's
 * connections. */
int vm_connect(struct vm *vm, struct network *network, bool after_loss, struct error *err);

/* Does the part of a restored VM's capture that needs no stop. May return NULL. */
struct capture *vm_begin_capture(struct vm *vm);

/*
 * Captures the VM as it is, into `begun` unless that is NULL. `scratch` is the folder to keep the
 * capture's layers in.
 */
struct capture *vm_capture(struct vm *vm, struct capture *begun, int scratch, struct error *err);

/*
 * Freezes the workload, and with `sync` makes the disk bootable without the memory. `survey` may be
 * NULL. Even after a failure, the agent then waits for a new hello.
 */
int vm_freeze(struct vm *vm, bool sync, struct reply *survey, struct error *err);

/* After a failure: if the VMM's death lies behind it, says that instead. Returns -1. */
int vm_explain(struct vm *vm, struct error *err);

/* Both are safe on a zeroed or a half-started VM. vm_release leaves the VMM running. */
void vm_destroy(struct vm *vm);
void vm_release(struct vm *vm);

/* What an idle VM takes from the host once it runs. The evictor deals with guests that grow. */
extern const struct demand vm_start_demand;

/* How many VMs to start at once. More would only slow each one's reseal. */
int vm_start_parallelism(void);
