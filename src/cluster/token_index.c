#include "cluster/token_index.h"

#include "base/lock.h"
#include "cluster/membership.h"
#include "cluster/records.h"

enum { FOLLOW_MS = 10 * 1000 };

struct token_index {
    int64_t follow_ms; /* only token_index_follow uses this */

    atomic_ulong updates_begun;
    GMutex updating;  /* held during an update, and for `revision` */
    int64_t revision; /* 0 until the records have been read */

    GMutex lock;    /* for `tokens` */
    json_t *tokens; /* arrays, by sandbox id. It is replaced and never changed, so a search has no
                       lock. */
};

struct token_index *token_index_new(void)
{
    struct token_index *index = g_new0(struct token_index, 1);

    index->tokens = json_object();
    return index;
}

void token_index_free(struct token_index *index)
{
    json_decref(index->tokens);
    g_free(index);
}

static json_t *get_tokens(struct token_index *index)
{
    LOCKED(&index->lock);
    return json_incref(index->tokens);
}

static void set_tokens(struct token_index *index, json_t *tokens)
{
    LOCKED(&index->lock);
    json_decref(index->tokens);
    index->tokens = tokens;
}

/* `change` is {id, token, key_id}, as a sandbox's row has them, and has no token after a removal.
 */
static void apply(json_t *tokens, const json_t *change)
{
    const char *token = json_get_text(change, "token");
    const char *key_id = json_get_text(change, "key_id");
    const struct digest for_key =
        token && key_id ? api_key_token(key_id, token) : (struct digest){ 0 };

    if (token)
        json_object_set_new(tokens, json_get_text(change, "id"),
                            json_pack("[s, s*]", token, digest_text_or_null(&for_key)));
    else
        json_object_del(tokens, json_get_text(change, "id"));
}

static void read_records(struct cluster *cluster)
{
    struct etcd_range range = { .prefix = SANDBOXES };
    struct error ignored; /* the next update tries again */
    AUTO_JSON *entries = etcd_list(cluster->etcd, &range, &ignored);

    if (!entries)
        return;

    json_t *tokens = json_object();
    for (size_t i = 0; i < json_array_size(entries); i++)
        apply(tokens, json_object_get(etcd_value(json_array_get(entries, i)), "row"));
    set_tokens(cluster->token_index, tokens);
    cluster->token_index->revision = range.revision;
}

/* However many threads ask, one update runs at a time, and serves all that were waiting for it. */
static void update(struct cluster *cluster)
{
    struct token_index *index = cluster->token_index;
    unsigned long begun_before = index->updates_begun;
    struct error err = { .kind = ERROR_NOT_FOUND };

    LOCKED(&index->updating);
    if (index->updates_begun != begun_before)
        return;
    index->updates_begun++;

    AUTO_JSON *changes =
        index->revision ? etcd_history(cluster->etcd, TOKEN_CHANGE, &index->revision, &err) : NULL;
    if (!changes && err.kind == ERROR_NOT_FOUND)
        read_records(cluster);
    if (json_array_size(changes) == 0)
        return;

    AUTO_JSON *known = get_tokens(index);
    json_t *tokens = json_copy(known);
    for (size_t i = 0; i < json_array_size(changes); i++)
        apply(tokens, json_array_get(changes, i));
    set_tokens(index, tokens);
}

void token_index_follow(struct cluster *cluster)
{
    struct error ignored;

    if (clock_monotonic_ms() < cluster->token_index->follow_ms ||
        membership_check(cluster, &ignored) < 0)
        return;
    update(cluster);
    cluster->token_index->follow_ms = clock_monotonic_ms() + FOLLOW_MS;
}

static char *search(json_t *tokens, bool (*fits)(const char *token, void *data), void *data)
{
    const char *id;
    json_t *own;

    json_object_foreach (tokens, id, own)
        for (size_t i = 0; i < json_array_size(own); i++)
            if (fits(json_string_value(json_array_get(own, i)), data))
                return g_strdup(id);
    return NULL;
}

char *cluster_find_by_token(struct cluster *cluster, bool (*fits)(const char *token, void *data),
                            void *data)
{
    AUTO_JSON *known = get_tokens(cluster->token_index);
    char *id = search(known, fits, data);

    if (id)
        return id;
    update(cluster);

    AUTO_JSON *updated = get_tokens(cluster->token_index);
    return updated == known ? NULL : search(updated, fits, data);
}
