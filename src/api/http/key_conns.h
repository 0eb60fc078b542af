/*
 * The connections that serve a tenant's key or a session of the web console, so that they can be
 * cut when that ends. Any thread may call.
 */
#pragma once

#include "artifacts/ui_sessions.h"

/* Zero both before use. */
struct key_conns {
    GMutex lock;
    GQueue conns;
};

struct key_conn {
    GList item;
    int socket;
    char key_id[API_KEY_ID_LENGTH + 1];
    char ui_session[UI_SESSION_ID_LENGTH + 1];
};

/* Says whose request a connection serves now. Pass NULL and "" before `socket` is closed. */
void key_conns_set(struct key_conns *conns, struct key_conn *conn, int socket,
                   const struct api_key *key, const char *ui_session);

/* These return the sets of the ids of the keys, and of the sessions, that have a connection. */
GHashTable *key_conns_ids(struct key_conns *conns);
GHashTable *key_conns_sessions(struct key_conns *conns);

/* Takes the id of a key or of a session. */
void key_conns_cut(struct key_conns *conns, const char *id);
