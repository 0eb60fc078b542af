/*
 * The server's side of one NBD connection, over which QEMU gets its disk. The client may be hostile
 * or stopped, so no call waits for it.
 */
#pragma once

#include "vmm/qcow2_chain.h"

#include <stdbool.h>

enum { NBD_REQUEST_BYTES = 28, NBD_REPLY_BYTES = 16, NBD_MAX_DATA_BYTES = 32 * 1024 * 1024 };

struct nbd {
    int socket; /* -1 once the client has left or has broken the protocol. */
    uint8_t request[NBD_REQUEST_BYTES];
    size_t received; /* Of the request and its data. */
    uint8_t *buffer; /* A reply's header, and then the data of either direction. May be NULL. */
    size_t reply_bytes;
    size_t sent;
};

/* Tells the client the disk's size, which is the whole handshake. Sets errno. */
int nbd_greet(struct nbd *nbd, uint64_t disk_bytes);

/* Returns the poll events to wait for on the socket, before nbd_serve. */
short nbd_events(const struct nbd *nbd);

/* Goes on with one request as far as the socket allows. Without a `chain`, every request fails. */
void nbd_serve(struct nbd *nbd, struct qcow2_chain *chain);

/* Whether there is a buffer that no request is using. nbd_trim frees it. */
bool nbd_can_trim(const struct nbd *nbd);
void nbd_trim(struct nbd *nbd);
