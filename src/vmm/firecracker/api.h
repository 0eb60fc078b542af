/* Firecracker's HTTP API, on a socket that it binds itself. Its answers are not trusted. */
#pragma once

#include "base/json.h"
#include "vmm/vmm.h"

#define API_SOCKET "api.sock"

/*
 * Connects to a socket in the VMM's working directory, which may be inside its jail. Waits for the
 * socket to appear, unless the process ends. Returns a descriptor.
 */
int api_connect(struct vmm *vmm, const char *name, struct wait wait, struct error *err);

/* Take `body`, which may be NULL. api_query returns the answer, an empty object if there is none. */
json_t *api_query(struct vmm *vmm, const char *method, const char *path, json_t *body,
                  struct error *err);
int api_do(struct vmm *vmm, const char *method, const char *path, json_t *body, struct error *err);
