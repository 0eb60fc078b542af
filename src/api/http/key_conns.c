#include "api/http/key_conns.h"

#include "base/lock.h"

#include <sys/socket.h>

void key_conns_set(struct key_conns *conns, struct key_conn *conn, int socket,
                   const struct api_key *key)
{
    /* Only the connection's own thread writes `item.data`. */
    if (!key && !conn->item.data)
        return;

    LOCKED(&conns->lock);
    if (conn->item.data)
        g_queue_unlink(&conns->conns, &conn->item);
    *conn = (struct key_conn){ .item.data = key ? conn : NULL, .socket = socket };
    if (!key)
        return;
    g_strlcpy(conn->key_id, key->id, sizeof(conn->key_id));
    g_queue_push_tail_link(&conns->conns, &conn->item);
}

GHashTable *key_conns_ids(struct key_conns *conns)
{
    GHashTable *ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    LOCKED(&conns->lock);
    for (const GList *item = conns->conns.head; item; item = item->next)
        g_hash_table_add(ids, g_strdup(((const struct key_conn *)item->data)->key_id));
    return ids;
}

void key_conns_cut(struct key_conns *conns, const char *key_id)
{
    LOCKED(&conns->lock);
    for (const GList *item = conns->conns.head; item; item = item->next) {
        const struct key_conn *conn = item->data;

        if (strcmp(conn->key_id, key_id) == 0)
            shutdown(conn->socket, SHUT_RDWR);
    }
}
