/* Which sandbox a request is for, and whether it may be served. */
#pragma once

#include "api/http/request.h"

/* Fills request->sandbox_id and request->guest_port. */
int access_read_destination(struct request *request, struct error *err);

/*
 * Authorises a request of the data plane. Fills request->sandbox and request->agent, and may block
 * to wake the sandbox.
 */
int access_open_sandbox(struct request *request, struct error *err);

/*
 * For a signed URL that fits no sandbox on this node: returns the id of the cluster's sandbox that
 * it fits. Otherwise returns NULL. Free with g_free.
 */
char *access_find_signer_anywhere(struct request *request);
