/*
 * Enters what happens to a sandbox in its history and in the events. Any thread may call, but not
 * with the sandbox's `lock`. A call blocks only where it says so.
 */
#pragma once

#include "artifacts/origin.h"
#include "artifacts/snapshots.h"
#include "sandbox/supervisor.h"

/* The members of a history's summary that a record has too. */
json_t *recording_summary(const struct sandbox_record *record);

/* Returns `mark` if a tenant may see the history that it points into, and otherwise NULL. */
const json_t *recording_visible_mark(const json_t *mark, const char *tenant);

/* These begin a history, before the sandbox starts. `mark` may be NULL. */
void recording_created(struct supervisor *supervisor, struct sandbox *sandbox,
                       const struct origin *origin);
void recording_forked(struct supervisor *supervisor, struct sandbox *child, const json_t *mark,
                      bool booted);

/* Goes on with the history of a sandbox from an earlier daemon or, if `taken`, node. Blocks. */
void recording_continue(struct supervisor *supervisor, struct sandbox *sandbox, bool taken);

/*
 * Notes that a sandbox has a new VM, before any command can reach that. `origin` is for a rollback,
 * and NULL otherwise.
 */
void recording_restarted(struct sandbox *sandbox, enum event_type type,
                         const struct origin *origin);

/* Emits an event, and notes a change of state that the functions above have not noted. */
void recording_announce(struct supervisor *supervisor, struct sandbox *sandbox,
                        enum event_type type);

/* Call the first as the sandbox leaves the table, and the second once its VM is gone. */
void recording_removed(struct sandbox *sandbox);
void recording_close(struct sandbox *sandbox);

/*
 * Call the first while the sandbox is captured. It returns a mark, or NULL. The second takes that
 * mark with the snapshot's description or, if that is NULL, the reason why there is none.
 */
json_t *recording_begin_snapshot(struct sandbox *sandbox, const struct snapshot_request *request);
void recording_end_snapshot(struct sandbox *sandbox, const struct snapshot_request *request,
                            const json_t *description, const struct error *why);

/* Whether there is egress to note, or a command to ask after. */
bool recording_is_due(struct sandbox *sandbox);

/* Both note that, and wait a moment for the guest. The second does not ask what is due. */
void recording_poll(struct sandbox *sandbox);
void recording_catch_up(struct sandbox *sandbox);

/* Applies the history's limits. Blocks, and one thread at a time may call. */
int recording_expire(struct supervisor *supervisor, struct error *err);
