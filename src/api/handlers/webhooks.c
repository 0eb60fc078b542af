/* E2B's routes for webhooks. */
#include "webhook/webhooks.h"
#include "api/handlers/handlers.h"
#include "base/log.h"
#include "webhook/deliverer.h"

/* `ids` is an array. Returns what deliverer_describe says, by id. */
static json_t *deliveries_here(struct artifacts *artifacts, const json_t *ids)
{
    json_t *by_id = json_object();

    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_string_value(json_array_get(ids, i));

        if (id)
            json_object_set_new(by_id, id, deliverer_describe(artifacts, id));
    }
    return by_id;
}

int handle_peer_deliveries(struct request *request, struct error *err)
{
    (void)err;
    return reply_json(request, MHD_HTTP_OK,
                      deliveries_here(request->artifacts, json_object_get(request->json, "ids")));
}

static void add_deliveries(json_t *sum, const json_t *more)
{
    static const char *const counts[] = { "delivered", "dropped" };

    for (size_t i = 0; i < COUNT_OF(counts); i++)
        json_object_set_new(
            sum, counts[i],
            json_integer(json_get_int(sum, counts[i]) + json_get_int(more, counts[i])));
    if (!json_get_text(sum, "error"))
        json_object_set_new(sum, "error", json_text(json_get_text(more, "error")));
}

/* Describes the webhooks, with what those nodes that answer have delivered. */
static json_t *describe_all(const struct request *request, const json_t *rows)
{
    json_t *views = json_array();
    AUTO_JSON *ids = json_array();
    struct error ignored;
    json_t *view;
    size_t i;

    for (i = 0; i < json_array_size(rows); i++) {
        json_array_append_new(views, webhook_describe(json_array_get(rows, i)));
        json_array_append(ids, json_object_get(json_array_get(views, i), "id"));
    }

    struct cluster *cluster = request->service->cluster;
    AUTO_JSON *question = json_pack("{s:O}", "ids", ids);
    AUTO_JSON *own = deliveries_here(request->artifacts, ids);
    AUTO_JSON *answers = cluster && json_array_size(ids) > 0
                             ? cluster_broadcast(cluster, PEER_ROUTES "deliveries", question,
                                                 request->socket, &ignored)
                             : NULL;

    json_array_foreach (views, i, view) {
        const char *id = json_get_text(view, "id");
        const char *node;
        json_t *answer;

        add_deliveries(json_object_get(view, "ramet"), json_object_get(own, id));
        json_object_foreach (answers, node, answer)
            add_deliveries(json_object_get(view, "ramet"), json_object_get(answer, id));
    }
    return views;
}

/* Takes `row`. NULL passes on the caller's failure. */
static int reply_one(struct request *request, unsigned status, json_t *row)
{
    AUTO_JSON *rows = row ? json_pack("[o]", row) : NULL;
    AUTO_JSON *views = rows ? describe_all(request, rows) : NULL;

    return views ? reply_json(request, status, json_incref(json_array_get(views, 0))) : -1;
}

int handle_webhook_create(struct request *request, struct error *err)
{
    json_t *row = webhooks_create(request->artifacts, request->key, request->json, err);

    if (row)
        log_info("webhook %s was created", webhook_of(row).id);
    return reply_one(request, MHD_HTTP_CREATED, row);
}

int handle_webhook_list(struct request *request, struct error *err)
{
    AUTO_JSON *rows = webhooks_list(request->artifacts, request->key, err);

    return rows ? reply_json(request, MHD_HTTP_OK, describe_all(request, rows)) : -1;
}

int handle_webhook_info(struct request *request, struct error *err)
{
    return reply_one(request, MHD_HTTP_OK,
                     webhooks_find(request->artifacts, request->key, request->parameter, err));
}

int handle_webhook_update(struct request *request, struct error *err)
{
    return reply_one(
        request, MHD_HTTP_OK,
        webhooks_update(request->artifacts, request->key, request->parameter, request->json, err));
}

int handle_webhook_remove(struct request *request, struct error *err)
{
    if (webhooks_remove(request->artifacts, request->key, request->parameter, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_OK);
}
