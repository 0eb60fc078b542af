/*
 * Firecracker takes only raw disks. So a disk server, from vmm/disk_server, presents a VM's layers
 * to it as one file. Where the host has no FUSE, and in a VM that release 0.1.0 started, there is
 * no server, and the VM and each capture have a whole raw copy of the disk instead.
 */
#pragma once

#include "vmm/vmm.h"

struct fc_disk {
    struct vmm *vmm;
    struct layers layers;
    int server;        /* The connection to the disk server, or -1 if there is none. */
    bool has_next_top; /* The last layer waits for the server to take it. */
};

/* Adds a disk server to Firecracker's jail and descriptors, all but its listening socket. */
int fc_disk_add_server(struct jail_spec *jail, int *fds, struct error *err);

/* Gives the VM its layers, and returns the socket for FC_FD_DISK_LISTENER. */
int fc_disk_listen(struct fc_disk *disk, const struct vmm_launch *launch, struct error *err);

/* Hands the server the layers. That must be done before Firecracker opens the disk. */
int fc_disk_serve(struct fc_disk *disk, struct error *err);

int fc_disk_adopt(struct fc_disk *disk, struct error *err);

/* Blocks until the layers have all that the guest has written, also after a power cut. */
int fc_disk_flush(struct fc_disk *disk, struct error *err);

/* Does the slow work that precedes a capture. A merge of layers may take minutes. */
int fc_disk_settle(struct fc_disk *disk, struct error *err);

/*
 * A capture calls these three in order. fc_disk_capture needs the vCPUs stopped, and puts the disk
 * into the folder `to`. Once a capture has begun, fc_disk_end_capture must follow.
 */
int fc_disk_begin_capture(struct fc_disk *disk, struct error *err);
int fc_disk_capture(struct fc_disk *disk, int to, struct error *err);
void fc_disk_end_capture(struct fc_disk *disk);
