/* One moment of a VM whose workload is frozen: all that is needed to start any number from it. */
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "vmm/vmm.h"

enum { UUID_TEXT_BYTES = 37 };

struct capture {
    struct machine machine;
    char generation[UUID_TEXT_BYTES];
    struct scratch layers; /* the frozen disk layers */
    struct memory_image *memory;
    GBytes *devices;
    json_t *shared;   /* what every clone carries; see risks.h */
    json_t *warnings; /* from the parent's hooks, for the reports of its children */
    uint32_t agent_protocol;
    struct digest manifest_id; /* if it came through the memory cache; otherwise empty */

    GMutex lock;
    GThread *filler;
    struct memory_image *base;
    enum memory_sharing sharing;
    bool failed;
    struct error failure;
};

struct capture *capture_new(const struct machine *machine, struct error *err);
struct capture *capture_ref(struct capture *capture);
void capture_unref(struct capture *capture);
DEFINE_CLEANUP(struct capture *, capture_unref)

/* Adds the pages that `vmm` has not changed and seals the memory, on a thread, while VMMs start. */
void capture_complete(struct capture *capture, const struct vmm *vmm);

/* Blocks until the memory is whole and sealed. Any thread may call. */
int capture_wait(struct capture *capture, struct error *err);
