/*
 * A sandbox's folder, which has its VM's files and its disk. A VM that is to replace another starts
 * in the sandbox's next folder, and the two folders are then exchanged. Every caller holds the
 * sandbox's `busy` lock, or runs before the daemon serves.
 */
#pragma once

#include "sandbox/supervisor.h"

void folder_remove(struct supervisor *supervisor, const struct sandbox *sandbox);
void folder_remove_next(struct supervisor *supervisor, const struct sandbox *sandbox);

/* The space that both folders take. Any thread may call. */
uint64_t folder_bytes(struct supervisor *supervisor, const struct sandbox *sandbox);

/* Free with g_free. */
char *folder_next_name(const struct sandbox *sandbox);

/* Notes in a new VM's folder that the VM counts only once the sandbox's record has this epoch. */
int folder_mark_epoch(int folder, int64_t epoch, struct error *err);

/* Exchanges the two folders, and does not sync. A second call undoes the first. */
int folder_exchange(struct supervisor *supervisor, const struct sandbox *sandbox,
                    struct error *err);

/* Undoes the exchange of a rollback that a daemon did not live to record. */
int folder_recover(struct supervisor *supervisor, const struct sandbox *sandbox, struct error *err);

/* Makes the name of the sandbox's folder survive a power cut, unless the sandbox is ephemeral. */
int folder_sync_name(struct supervisor *supervisor, const struct sandbox *sandbox,
                     struct error *err);
