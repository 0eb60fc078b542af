/*
 * A VM's layers, which its disk server presents to the VMM as one raw disk. The VMM has no
 * descriptor of a layer, so it can do no more with them than its guest could.
 *
 * The calls after served_disk_is_on need a disk for which that is true, except for the last.
 */
#pragma once

#include "vmm/vmm.h"

struct served_disk {
    struct vmm *vmm;
    struct layers layers;
    bool has_next_top; /* The last layer waits for the server to take it. */
};

/* Finds a running VM's layers, and puts right what the last daemon left half done. */
int served_disk_adopt(struct served_disk *disk, struct error *err);

/* False without a server, and for a VMM that has a raw copy of the disk to itself. */
static inline bool served_disk_is_on(const struct served_disk *disk)
{
    return disk->vmm->disk_server >= 0 && disk->layers.count > 1;
}

/* Hands the server the layers. That must be done before the guest runs. */
int served_disk_serve(struct served_disk *disk, struct error *err);

/* Blocks until the layers have all that the guest has written, also after a power cut. */
int served_disk_flush(struct served_disk *disk, struct error *err);

/* Does the slow work that precedes a capture. A merge of layers may take minutes. */
int served_disk_settle(struct served_disk *disk, struct error *err);

/*
 * A capture calls these three in order. served_disk_capture needs the vCPUs stopped, and links into
 * the folder `to` the layers that the server no longer has open for writing. Once a capture has
 * begun, served_disk_end_capture must follow.
 */
int served_disk_begin_capture(struct served_disk *disk, struct error *err);
int served_disk_capture(struct served_disk *disk, int to, struct error *err);
void served_disk_end_capture(struct served_disk *disk);
