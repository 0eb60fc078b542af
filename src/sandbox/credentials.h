/*
 * Credentials that are issued for one sandbox and revoked when it ends. Each credential with a
 * revoke command has a row in the catalog from before its issue until after its revocation, so a
 * crash loses none. The daemon works from its own copy of those rows, so a catalog that fails
 * never keeps a credential from being revoked. Whoever renews or ends a sandbox's credentials
 * holds the sandbox's `busy`.
 */
#pragma once

#include "config/config.h"
#include "sandbox/sandbox.h"
#include "store/catalog.h"

struct credentials;
struct sandbox_table;

/* Borrows all three. `cwd` is where the commands run. */
struct credentials *credentials_new(const struct config *config, struct catalog *catalog, int cwd);

/* Reads the rows that an earlier daemon left. Call it before any credential is renewed. */
int credentials_load(struct credentials *credentials, struct error *err);

/*
 * Starts the thread that revokes what an earlier daemon left and retries failed revocations. Call
 * it after the sandboxes have been adopted.
 */
void credentials_start(struct credentials *credentials, struct sandbox_table *table);
void credentials_free(struct credentials *credentials);

/* Fails on a name that config.ini does not have. */
int credentials_check(const struct credentials *credentials, const json_t *names,
                      struct error *err);

/* Adds to `risks` each of the sandbox's credentials that has no revoke command. */
void credentials_list_unrevocable(const struct credentials *credentials,
                                  const struct sandbox *sandbox, json_t *risks);

/*
 * Issues new credentials into the frozen guest, and then revokes the earlier credentials of the
 * same epoch. Those that could not be revoked yet are added to `risks`. After a failure the earlier
 * credentials are still valid. Blocks while the commands run.
 */
int credentials_renew(struct credentials *credentials, struct sandbox *sandbox, int64_t epoch,
                      int64_t guest_timeout_ms, json_t *risks, struct error *err);

/* Revokes all of the sandbox's credentials: before returning if `now`, else in the background. */
void credentials_end(struct credentials *credentials, const struct sandbox *sandbox, bool now);

/* After a rollback, revokes the credentials of whichever VM has ended. */
void credentials_end_other_epochs(struct credentials *credentials, const struct sandbox *sandbox);
