/* Firecracker's HTTP API, on a socket that it binds itself. Its answers are not trusted. */
#pragma once

#include "base/json.h"
#include "vmm/vmm.h"

#define API_SOCKET "api.sock"

/* Returns an O_PATH descriptor of a socket in the VMM's working directory, inside its jail or not.
 */
int api_find_socket(const struct vmm *vmm, const char *name, struct error *err);

/* Take `body`, which may be NULL. api_query returns the answer, an empty object if there is none.
 */
json_t *api_query(struct vmm *vmm, const char *method, const char *path, json_t *body,
                  struct error *err);
int api_do(struct vmm *vmm, const char *method, const char *path, json_t *body, struct error *err);
