#include "client/snapshots.h"

json_t *snapshot_client_description(const json_t *view, struct error *err)
{
    json_t *description = json_object_get(view, "ramet");

    if (!description)
        error_set(err, ERROR_UNAVAILABLE, "the reply does not describe a snapshot");
    return json_incref(description);
}

json_t *snapshot_client_create(struct client *client, const char *sandbox, const char *name,
                               const struct snapshot_options *options, struct error *err)
{
    g_autofree char *path = client_path("/sandboxes/", sandbox, "/snapshots");
    AUTO_JSON *body = json_pack("{s:o, s:b, s:{s:b, s:b}}", "name", json_text(name), "memory",
                                !options->disk_only, "ramet", "replace", options->replace,
                                "allow_shared", options->allow_shared);
    const struct call call = { .method = "POST", .path = path, .body = body };
    AUTO_JSON *view = NULL;

    return client_call(client, &call, &view, err) < 0 ? NULL
                                                      : snapshot_client_description(view, err);
}

int snapshot_client_check_name(struct client *client, const char *name, bool replace,
                               struct error *err)
{
    g_autofree char *path =
        client_path(SNAPSHOTS_PATH "/", name, replace ? "/available?replace=true" : "/available");
    const struct call call = { .method = "GET", .path = path };

    return *name ? client_call(client, &call, NULL, err)
                 : error_set(err, ERROR_INVALID, "the snapshot's name is empty");
}
