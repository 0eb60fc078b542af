/*
 * The disk that a sandbox's VM has left in its folder, after a failure or a reboot. Every call
 * blocks, and none changes that disk before a new VM has taken it over.
 */
#pragma once

#include "sandbox/supervisor.h"
#include "vm/boot.h"

/* Boots a sandbox whose guest has rebooted. If that fails, so does the sandbox. Hold `busy`. */
void recovery_reboot(struct supervisor *supervisor, struct sandbox *sandbox);

/* Boots a failed sandbox, which stays failed if that fails. The caller holds `busy`. */
int recovery_boot(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);

/* Returns a failed sandbox's disk as a capture without memory. The caller holds `busy`. */
struct capture *recovery_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                                 struct error *err);

/* Whether the sandbox has failed, and this host has its disk. */
bool recovery_has_disk(struct supervisor *supervisor, struct sandbox *sandbox);

/* A VM of the calling thread's own, in which a stopped sandbox's files can be read. */
struct disk_reader {
    struct booted_vm *booted;
    struct reservation reservation;
};

/* For a failed sandbox. */
struct disk_reader *recovery_open_reader(struct supervisor *supervisor, struct sandbox *sandbox,
                                         struct error *err);

/*
 * For a paused sandbox. The first lets it be resumed during the boot. The caller of the second
 * holds `busy`, and has a store scope.
 */
struct disk_reader *recovery_open_paused(struct supervisor *supervisor, struct sandbox *sandbox,
                                         struct error *err);
struct disk_reader *recovery_open_paused_locked(struct supervisor *supervisor,
                                                struct sandbox *sandbox, struct error *err);

void disk_reader_free(struct disk_reader *reader);
DEFINE_CLEANUP(struct disk_reader *, disk_reader_free)
