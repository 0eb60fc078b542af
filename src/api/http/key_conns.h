/* The connections that serve a tenant's key, so that removing the key can cut them. Any thread may
 * call. */
#pragma once

#include "artifacts/api_keys.h"

/* Zero both before use. */
struct key_conns {
    GMutex lock;
    GQueue conns;
};

struct key_conn {
    GList item;
    int socket;
    char key_id[API_KEY_ID_LENGTH + 1];
};

/* Says whose request a connection serves now. Pass a `key` of NULL before `socket` is closed. */
void key_conns_set(struct key_conns *conns, struct key_conn *conn, int socket,
                   const struct api_key *key);

/* Returns the set of the ids of the keys that have a connection. */
GHashTable *key_conns_ids(struct key_conns *conns);

void key_conns_cut(struct key_conns *conns, const char *key_id);
