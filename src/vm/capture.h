/*
 * The state of a VM at one moment, with its workload frozen. Any number of VMs can be started from
 * one capture, which is reference-counted.
 */
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "vmm/vmm.h"

enum { UUID_TEXT_BYTES = 37 };

struct capture;

/* Writes the rest of a capture's memory, and frees `data`. */
typedef int capture_filler(struct capture *capture, void *data, struct error *err);

enum capture_state { CAPTURE_WHOLE, CAPTURE_FILLING, CAPTURE_FAILED };

struct capture {
    struct machine machine;
    char generation[UUID_TEXT_BYTES];
    struct scratch layers; /* a folder with the read-only disk layers */
    struct memory_image *memory;
    GBytes *devices;
    json_t *shared;   /* the fork report; see agent/risks.h */
    json_t *warnings; /* from the parent's hooks, for the reports of its children */
    uint32_t agent_protocol;
    bool in_place;             /* it reads the memory and the disk of a halted VM */
    struct digest manifest_id; /* empty unless the capture came from the memory cache */

    _Atomic enum capture_state state; /* any thread may read it */
    GMutex lock;
    GThread *filler;
    capture_filler *fill;
    void *fill_data;
    enum memory_sharing sharing;
    struct error failure;
};

struct capture *capture_new(const struct machine *machine, struct error *err);
struct capture *capture_ref(struct capture *capture);
void capture_unref(struct capture *capture);
DEFINE_CLEANUP(struct capture *, capture_unref)

/*
 * Starts a thread that calls `fill` and then seals the memory. New VMMs can start meanwhile, but
 * get no device state before capture_wait has succeeded.
 */
void capture_fill(struct capture *capture, capture_filler *fill, void *data);

/* As capture_fill, with the pages that `vmm` has not changed. */
void capture_complete(struct capture *capture, const struct vmm *vmm);

/* Blocks until the memory is whole and sealed. Any thread may call. */
int capture_wait(struct capture *capture, struct error *err);
