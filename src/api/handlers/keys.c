/* The routes for tenants' API keys. */
#include "api/handlers/handlers.h"
#include "artifacts/key_quota.h"
#include "base/log.h"
#include "webhook/webhooks.h"

int handle_key_create(struct request *request, struct error *err)
{
    AUTO_JSON *rights = json_copy(request->json);
    g_autofree char *secret = NULL;
    const char *name = "";

    json_object_del(rights, "name");
    if (json_field_text(request->json, "name", &name, err) < 0)
        return -1;

    AUTO(api_key_freep)
    struct api_key *key = api_keys_create(request->artifacts, name, rights, &secret, err);
    if (!key)
        return -1;
    log_info("the key '%s' was created", key->name);

    json_t *description = api_key_describe(key);
    json_object_set_new(description, "key", json_string(secret));
    return reply_json(request, MHD_HTTP_CREATED, description);
}

static int add_description(struct artifacts *artifacts, const struct api_key *key, json_t *list,
                           struct error *err)
{
    json_t *used = key_quota_describe(artifacts, key->name, err);
    json_t *description = used ? api_key_describe(key) : NULL;

    json_object_set_new(description, "used", used);
    return json_array_append_new(list, description);
}

/* A tenant sees its own key alone. */
int handle_key_list(struct request *request, struct error *err)
{
    g_autoptr(GPtrArray) keys = request->key ? NULL : api_keys_list(request->artifacts, err);
    AUTO_JSON *list = json_array();

    if (request->key ? add_description(request->artifacts, request->key, list, err) < 0 : !keys)
        return -1;
    for (guint i = 0; keys && i < keys->len; i++)
        if (add_description(request->artifacts, keys->pdata[i], list, err) < 0)
            return -1;
    return reply_json(request, MHD_HTTP_OK, TAKE(list));
}

int handle_key_update(struct request *request, struct error *err)
{
    AUTO(api_key_freep)
    struct api_key *key =
        api_keys_update(request->artifacts, request->parameter, request->json, err);

    if (!key)
        return -1;
    log_info("the key '%s' was changed", key->name);
    return reply_json(request, MHD_HTTP_OK, api_key_describe(key));
}

/* daemon/key_watcher.c does the rest, on every node. */
int handle_key_remove(struct request *request, struct error *err)
{
    AUTO(api_key_freep)
    struct api_key *key = api_keys_remove(request->artifacts, request->parameter, err);

    if (!key)
        return -1;
    log_info("the key '%s' was removed", key->name);
    key_conns_cut(&request->service->key_conns, key->id);

    /* A webhook that is left gets nothing more, and goes with its next event. */
    if (webhooks_remove_all(request->artifacts, key, err) < 0)
        log_warn("remove the webhooks of the key '%s': %s", key->name, err->message);
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}
