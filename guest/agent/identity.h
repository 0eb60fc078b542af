/* The guest's half of the reseal. The host chooses every value, and the order of the steps. */
#pragma once

#include "proto/frame.h"

#define IDENTITY_PRIVATE "/run/ramet/private"

/* Writes `text` and `ending` to a file in place, so that its mounts and descriptors see them. */
int identity_rewrite(const char *path, const char *text, const char *ending, mode_t mode,
                     struct error *err);

/*
 * Mounts a file that lives in memory over `target`, as container runtimes do. A reseal then writes
 * nothing to the disk, and works on a full disk.
 */
int identity_cover(const char *source, const char *text, const char *target, struct error *err);

/* At boot, creates and mounts the files that a reseal rewrites. */
int identity_prepare(bool networked, struct error *err);

/* One function for each step of the reseal. proto/protocol.h describes their requests. */
int identity_reseed(const uint8_t *entropy, size_t size, struct error *err);
int identity_set_clock(uint64_t nanoseconds, bool only_forward, struct error *err);
int identity_set_document(const char *json, struct error *err);
int identity_set_machine_id(const char *id, struct error *err);
int identity_remove_seed_files(struct error *err);
int identity_list_ssh_keys(struct writer *reply, struct error *err);
int identity_set_ssh_key(const char *type, const char *private_key, const char *public_key,
                         struct error *err);
int identity_next_generation(struct error *err);

/* False only if there is surely no seed file and no SSH host key. */
bool identity_has_secret_files(void);
bool identity_has_credentials(void);

/* Makes /run/ramet/credentials contain exactly the files in the arguments of OP_CREDENTIALS. */
int identity_set_credentials(struct reader *args, struct error *err);

/* Whether a boot or a reseal may write, cover or remove this file of the root. */
bool identity_writes(const char *path);
