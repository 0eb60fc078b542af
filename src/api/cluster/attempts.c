#include "api/cluster/attempts.h"

#include "api/cluster/lookup.h"
#include "base/text.h"
#include "cluster/ownership.h"
#include "daemon/routes.h"
#include "sandbox/lifecycle.h"

enum { SERIES_DIGITS = 32 };

/* The numbers have one width, so that a series sorts as text. */
char *attempts_next(const char *earlier)
{
    g_autofree char *series =
        earlier ? g_strndup(earlier, SERIES_DIGITS) : text_random_hex(SERIES_DIGITS / 2);
    guint64 number = earlier ? g_ascii_strtoull(earlier + strlen(series), NULL, 10) : 0;

    return g_strdup_printf("%s%020lu", series, number + 1);
}

static bool was_made_by(const struct sandbox *sandbox, const char *last)
{
    return sandbox->request && strncmp(sandbox->request, last, SERIES_DIGITS) == 0 &&
           strcmp(sandbox->request, last) <= 0;
}

static void undo_here(struct host *host, const char *last)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(host->sandboxes);

    for (guint i = 0; i < sandboxes->len; i++)
        if (was_made_by(sandboxes->pdata[i], last))
            lifecycle_remove(host, sandboxes->pdata[i], "the request that made it did not finish");
}

/* One that nobody holds is taken, and left to undo_here. */
static int undo_at_holder(struct cluster *cluster, const char *id, const char *last,
                          struct error *err)
{
    AUTO_JSON *holder = NULL;
    AUTO_JSON *entry = lookup_find(cluster, id, &holder, err);

    if (json_is_object(entry)) {
        int taken = ownership_take(cluster, entry, err);

        return taken ? MIN(taken, 0)
                     : error_set(err, ERROR_UNAVAILABLE, "it is moving between nodes; try again");
    }
    if (!holder)
        return entry ? 0 : -1;

    AUTO(peer_conn_closep) struct peer_conn *peer_conn = peer_conn_open(cluster, holder, err);
    AUTO_JSON *order = json_pack("{s:s}", "attempt", last);
    AUTO_JSON *reply =
        peer_conn ? peer_conn_call(peer_conn, PEER_ROUTES "undo", order, -1, err) : NULL;
    return reply ? 0 : -1;
}

int attempts_undo(struct request *request, const char *last, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    g_autoptr(GPtrArray) sandboxes = listing_all(request, err);

    if (!sandboxes)
        return -1;
    for (guint i = 0; cluster && i < sandboxes->len; i++) {
        const struct sandbox *sandbox = sandboxes->pdata[i];

        if (was_made_by(sandbox, last) && undo_at_holder(cluster, sandbox->id, last, err) < 0)
            return error_wrap(err, "remove sandbox %s, which an earlier try has left", sandbox->id);
    }
    undo_here(request->host, last);
    return 0;
}

int handle_peer_undo(struct request *request, struct error *err)
{
    const char *last = json_get_text(request->json, "attempt");

    if (!last)
        return error_set(err, ERROR_INVALID, "attempt is missing");
    undo_here(request->host, last);
    return reply_json(request, MHD_HTTP_OK, json_object());
}
