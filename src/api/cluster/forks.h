/* Forks and audits, whose children may be on several nodes. */
#pragma once

#include "api/http/request.h"
#include "sandbox/lifecycle.h"

/* Returns E2B's item for each child of request->sandbox. `node` may be NULL. */
json_t *forks_run(struct request *request, struct fork_request fork, const char *node,
                  struct error *err);

/* As audit_run, on all nodes that have room. */
json_t *forks_audit(const struct request *request, const struct spec_request *spec, int count,
                    const struct progress *progress, struct error *err);
