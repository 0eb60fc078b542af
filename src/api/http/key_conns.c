#include "api/http/key_conns.h"

#include "base/lock.h"

#include <sys/socket.h>

void key_conns_set(struct key_conns *conns, struct key_conn *conn, int socket,
                   const struct api_key *key, const char *ui_session)
{
    bool listed = key || *ui_session;

    /* Only the connection's own thread writes `item.data`. */
    if (!listed && !conn->item.data)
        return;

    LOCKED(&conns->lock);
    if (conn->item.data)
        g_queue_unlink(&conns->conns, &conn->item);
    *conn = (struct key_conn){ .item.data = listed ? conn : NULL, .socket = socket };
    if (!listed)
        return;
    g_strlcpy(conn->key_id, key ? key->id : "", sizeof(conn->key_id));
    g_strlcpy(conn->ui_session, ui_session, sizeof(conn->ui_session));
    g_queue_push_tail_link(&conns->conns, &conn->item);
}

static GHashTable *collect(struct key_conns *conns, bool sessions)
{
    GHashTable *ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    LOCKED(&conns->lock);
    for (const GList *item = conns->conns.head; item; item = item->next) {
        const struct key_conn *conn = item->data;
        const char *id = sessions ? conn->ui_session : conn->key_id;

        if (*id)
            g_hash_table_add(ids, g_strdup(id));
    }
    return ids;
}

GHashTable *key_conns_ids(struct key_conns *conns)
{
    return collect(conns, false);
}

GHashTable *key_conns_sessions(struct key_conns *conns)
{
    return collect(conns, true);
}

void key_conns_cut(struct key_conns *conns, const char *id)
{
    LOCKED(&conns->lock);
    for (const GList *item = conns->conns.head; item; item = item->next) {
        const struct key_conn *conn = item->data;

        if (strcmp(conn->key_id, id) == 0 || strcmp(conn->ui_session, id) == 0)
            shutdown(conn->socket, SHUT_RDWR);
    }
}
