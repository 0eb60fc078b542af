/*
 * Credentials that are issued for one sandbox and revoked with it. The catalog has a row for each
 * that can be revoked, from before it is issued until it has been, so a crash loses none.
 * The caller of `renew` and `end` holds the sandbox's `busy`.
 */
#pragma once

#include "config/config.h"
#include "sandbox/sandbox.h"
#include "store/catalog.h"

struct credentials;
struct sandbox_table;

/* Borrows all three. `cwd` is where the commands run. */
struct credentials *credentials_new(const struct config *config, struct catalog *catalog, int cwd);

/* After adoption: revokes what an earlier daemon left, and from then on retries what fails. */
int credentials_start(struct credentials *credentials, struct sandbox_table *table,
                      struct error *err);
void credentials_free(struct credentials *credentials);

/* Fails on a name that config.ini does not have. */
int credentials_check(const struct credentials *credentials, const json_t *names,
                      struct error *err);

/* Adds to `risks` each of the sandbox's that has no revoke command. */
void credentials_list_unrevocable(const struct credentials *credentials,
                                  const struct sandbox *sandbox, json_t *risks);

/*
 * Issues new ones into the frozen guest, and then revokes its earlier ones. One that could not be
 * revoked yet is added to `risks`. After a failure the earlier ones are still valid.
 */
int credentials_renew(struct credentials *credentials, struct sandbox *sandbox,
                      int64_t guest_timeout_ms, json_t *risks, struct error *err);

/* Revokes all of the sandbox's: now, or else on another thread. */
void credentials_end(struct credentials *credentials, const struct sandbox *sandbox, bool now);
