/* What a new sandbox starts from: an image, a stage, or a snapshot with memory. */
#pragma once

#include "artifacts/artifacts.h"

struct origin {
    struct spec spec;
    char *snapshot; /* its name; this and `manifest` are NULL for an image */
    struct manifest *manifest;
    struct digest manifest_id;
    char *purpose;
    json_t *mark;  /* see snapshots_mark; may be NULL */
    bool restarts; /* it is a template whose disk is booted, so its start command has to run */
    bool resumes;  /* true to restore the memory, false to boot the disk */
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

/* Equal for snapshots that have the same layers. */
struct digest origin_disk_id(const struct manifest *manifest);

/* Returns the capture to restore, and boots a guest if need be. The caller has a store scope. */
struct capture *origin_capture(struct artifacts *artifacts, const struct origin *origin,
                               struct origin_result *result, struct error *err);

/* As origin_capture, but the memory may still be loading. See snapshot_io_begin_load. */
struct capture *origin_begin_capture(struct artifacts *artifacts, const struct origin *origin,
                                     struct origin_result *result, struct error *err);

/*
 * Boots in place of a capture that failed its check, or that the VMM would not load for the reason
 * in `err`. For a snapshot's memory there is no other capture, and `err` then says what to do.
 */
struct capture *origin_replace_capture(struct artifacts *artifacts, const struct origin *origin,
                                       struct capture *unusable, struct origin_result *result,
                                       struct error *err);
