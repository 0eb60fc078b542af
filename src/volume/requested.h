/* Turns the mounts that a client asks for into those of a spec; see vm/mounts.h. */
#pragma once

#include "artifacts/api_keys.h"

/*
 * `asked` is an array of {name, path, readOnly} for volumes, and of {folder, key, digest, path,
 * readOnly} for host folders. It may be NULL. So may `api_key`, for the administrator. `holder` is
 * the id of the new sandbox. Returns a new array, in which a mount follows those above it. The
 * caller has a store scope.
 */
json_t *requested_resolve(struct artifacts *artifacts, const struct api_key *api_key,
                          const json_t *asked, const char *holder, struct error *err);
