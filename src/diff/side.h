/*
 * One side of a diff: a guest that runs the helpers of proto/diff.h. That is a running sandbox's
 * own guest, or a VM on a branch of a disk, which ends with the thread that opened it. Every call
 * blocks. One thread at a time may use a side.
 */
#pragma once

#include "sandbox/supervisor.h"

/* The most that a helper may write. In base64 it still fits into one answer of another node. */
#define DIFF_OUTPUT_MAX_BYTES (44 * MIB)

struct diff_side {
    /*
     * {name, image, mounts, exact_stamps}. `image` is a digest, and `mounts` is as in a spec.
     * Without `exact_stamps`, equal stamps say nothing.
     */
    json_t *facts;
    /* Returns the helper's output, which may be hostile. */
    GBytes *(*run)(struct diff_side *side, const char *const *argv, GBytes *input, int hangup_fd,
                   struct error *err);
    void (*destroy)(struct diff_side *side);
};

/* A VM counts against the quota of `key`, which is NULL for the administrator. */
struct diff_side *diff_side_of_sandbox(struct supervisor *supervisor, const struct api_key *key,
                                       struct sandbox *sandbox, struct error *err);

/* Fails with ERROR_NOT_FOUND unless the snapshot's origin_disk_id is `disk_id`, or that is NULL. */
struct diff_side *diff_side_of_snapshot(struct supervisor *supervisor, const struct api_key *key,
                                        const char *name, const char *disk_id, struct error *err);

void diff_side_free(struct diff_side *side);
DEFINE_CLEANUP(struct diff_side *, diff_side_free)
