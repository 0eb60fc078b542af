/*
 * The web console's sessions. A session begins as a one-time *invitation*, the secret of a sign-in
 * link, which a browser trades for a token. The catalog has only a digest of either, and a cluster
 * shares those rows. Any thread may call.
 */
#pragma once

#include "artifacts/api_keys.h"

#define UI_INVITATION_PREFIX "invitation_"
#define UI_TOKEN_PREFIX "session_"

enum { UI_SESSION_ID_LENGTH = 32 };

struct ui_secret {
    char text[sizeof(UI_INVITATION_PREFIX) + UI_SESSION_ID_LENGTH + 64];
    int64_t expires_ms;
};

/* Where a secret is shown. It works only where it was given out. */
struct ui_site {
    const char *admin_key; /* the listener's */
    const char *host;      /* as the browser names the daemon */
};

/* Makes an invitation with the rights of `key`, for the listeners that have `admin_key`. */
int ui_sessions_invite(struct artifacts *artifacts, const struct api_key *key,
                       const char *admin_key, struct ui_secret *out, struct error *err);

/*
 * Checks an invitation or a token, and sets `*key` to its key, or to NULL for the administrator.
 * Fails with ERROR_UNAUTHENTICATED, also if that key has since been removed or changed.
 */
int ui_sessions_authenticate(struct artifacts *artifacts, const char *secret, struct ui_site site,
                             struct api_key **key, struct error *err);

/* Trades an invitation for a token. Of several callers, on any nodes, only one succeeds. */
int ui_sessions_begin(struct artifacts *artifacts, const char *invitation, const char *host,
                      struct ui_secret *out, struct error *err);

/* Copies the session's id out of a secret. Returns false if `secret` has the form of neither. */
bool ui_sessions_id(const char *secret, char id[UI_SESSION_ID_LENGTH + 1]);

int ui_sessions_end(struct artifacts *artifacts, const char *id, struct error *err);

/* False if the catalog cannot be read. */
bool ui_sessions_has_ended(struct artifacts *artifacts, const char *id);
