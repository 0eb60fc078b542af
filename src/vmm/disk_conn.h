/*
 * The daemon's connection to a VM's disk server, from vmm/disk_server. That process has the files
 * which the VMM must not have: the disk's layers (served_disk.h) and the memory's segments
 * (memory_plan.h). A VM has one if its VMM runs in the jail and release 0.1.0 did not start it.
 */
#pragma once

#include "vmm/disk_server/wire.h"
#include "vmm/vmm.h"

#define DISK_SERVER_NAME "ramet-disk"

/* Returns a borrowed descriptor of the server's executable. */
int disk_conn_program(struct error *err);

/* Sets vmm->disk_server, and returns the listening socket for a server that is yet to start. */
int disk_conn_listen(struct vmm *vmm, struct error *err);

/* Sets vmm->disk_server, if the running VM has a server. */
int disk_conn_adopt(struct vmm *vmm, struct error *err);

/* Blocks until the server has answered, and updates request->offset. The server gets `fds`. */
int disk_conn_ask(const struct vmm *vmm, struct disk_request *request, const int *fds, int fd_count,
                  struct error *err);

/* Returns a new descriptor of the file with this index among those of the last DISK_KEEP. */
int disk_conn_recall(const struct vmm *vmm, int index, struct error *err);
