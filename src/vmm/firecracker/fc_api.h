/* A client for the HTTP API on Firecracker's own socket. The answers are untrusted. */
#pragma once

#include "base/json.h"
#include "vmm/vmm.h"

#define FC_API_SOCKET "api.sock"

/*
 * Returns an O_PATH descriptor of a socket in the VMM's working directory, which may be inside the
 * jail.
 */
int fc_api_find_socket(const struct vmm *vmm, const char *name, struct error *err);

/*
 * Both calls take ownership of `body`, which may be NULL, and block until Firecracker answers or a
 * timeout passes. fc_api_query returns the answer, or an empty object if the answer has no body.
 */
json_t *fc_api_query(struct vmm *vmm, const char *method, const char *path, json_t *body,
                     struct error *err);
int fc_api_do(struct vmm *vmm, const char *method, const char *path, json_t *body,
              struct error *err);
