/* Finds a VMM's binary and checks its version. */
#pragma once

#include "base/json.h"

#include <stdbool.h>

/* The format of a VMM's device state. All zeros if the VMM has no such number, or it is unknown. */
struct snapshot_version {
    int major;
    int minor;
};

/* Reads "MAJOR.MINOR", and ignores a "v" before it and a patch number after it. */
struct snapshot_version snapshot_version_parse(const char *text);
struct snapshot_version snapshot_version_from_json(const json_t *text);
json_t *snapshot_version_to_json(struct snapshot_version version); /* NULL if it is unknown */

/* Firecracker's rule: the same major number, and no later minor number. */
static inline bool snapshot_version_loads(struct snapshot_version binary,
                                          struct snapshot_version saved)
{
    return binary.major == saved.major && binary.minor >= saved.minor;
}

struct vmm_program {
    const char *title;
    const char *command;
    const char *variable; /* An environment variable that names another binary. */
    /* For a VMM that loads only its own snapshot version. Both are NULL for any other VMM. */
    const char *older_variable; /* Lists binaries for older snapshots, with colons between them. */
    const char *snapshot_version_option;
    const char *where_to_get;
    const char *before_version; /* The text before the version number in the output of --version. */
    int oldest[3];
};

/* Whether the user has named a binary in the program's environment variable. */
bool program_is_chosen(const struct vmm_program *program);

/* Returns the binary's absolute path. Refuses a version that is too old. May run the binary. */
char *program_find(const struct vmm_program *program, struct error *err);

/*
 * As program_find, for a binary that loads state of this version: the usual binary if it can, and
 * else an older one. If the version is unknown, a binary of `binary_bytes` is taken to be the one
 * that saved the state.
 */
char *program_find_for(const struct vmm_program *program, struct snapshot_version saved,
                       int64_t binary_bytes, struct error *err);

/* Returns the usual binary or an older one that has this size, or NULL. */
char *program_find_by_size(const struct vmm_program *program, int64_t bytes);

/* Returns the version that the binary at `path` saves. May run the binary. */
struct snapshot_version program_snapshot_version(const struct vmm_program *program,
                                                 const char *path);

/* Returns a new array with the versions of the usual binary and of the older ones. */
json_t *program_list_snapshot_versions(const struct vmm_program *program);

/* Returns the title, version and path as one line for users. */
char *program_describe(const struct vmm_program *program, struct error *err);

/* Returns a text that changes when the binary does, since saved state might then not load. */
char *program_fingerprint(const struct vmm_program *program, struct error *err);

/* Returns the size of the binary that a fingerprint, which may be NULL, was taken of, or 0. */
int64_t program_fingerprint_bytes(const char *fingerprint);
