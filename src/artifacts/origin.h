/* What a new sandbox starts from: an image, a stage, or a snapshot with memory. */
#pragma once

#include "artifacts/artifacts.h"

struct origin {
    struct spec spec;
    char *snapshot; /* its name; this and `manifest` are NULL for an image */
    struct manifest *manifest;
    struct digest manifest_id;
    char *purpose;
    bool resumes; /* true to restore the memory, false to boot the disk */
};

struct origin_result {
    bool booted;
    json_t *notes; /* the caller's array, to which notes are appended */
};

/*
 * Looks up what request->from names, and builds the sandbox's spec. ERROR_NOT_SET_UP means that
 * `ramet setup` would help. The caller has a store scope.
 */
int origin_resolve(struct artifacts *artifacts, const struct spec_request *request,
                   struct origin *out, struct error *err);

/* As origin_resolve, for a sandbox that has its spec already. Refuses a snapshot that does not fit.
 */
int origin_resolve_for(struct artifacts *artifacts, const char *snapshot, const struct spec *spec,
                       struct origin *out, struct error *err);
void origin_clear(struct origin *origin);

/*
 * Returns the capture to restore, and boots a guest if need be. `unusable`, if set, is an earlier
 * result that the VMM would not load, for the reason in `err`. The caller has a store scope.
 */
struct capture *origin_capture(struct artifacts *artifacts, const struct origin *origin,
                               const struct capture *unusable, struct origin_result *result,
                               struct error *err);
