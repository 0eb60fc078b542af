#include "client/control_plane.h"

static char *sandbox_path(const char *prefix, const char *reference, const char *suffix,
                          struct error *err)
{
    if (*reference)
        return client_path(prefix, reference, suffix);
    error_set(err, ERROR_INVALID, "the sandbox's id is empty");
    return NULL;
}

static json_t *description_of(const json_t *view, struct target *target, struct error *err)
{
    json_t *description = json_object_get(view, "ramet");

    if (!json_get_text(description, "id")) {
        error_set(err, ERROR_UNAVAILABLE, "the reply does not describe a sandbox");
        return NULL;
    }
    if (target) {
        target->id = g_strdup(json_get_text(description, "id"));
        target->token = g_strdup(json_get_text(view, "envdAccessToken"));
    }
    return json_incref(description);
}

json_t *client_sandbox_create(struct client *client, const json_t *body,
                              void (*tick)(void *data, uint64_t bytes), void *data,
                              struct target *target, struct error *err)
{
    const struct call call = {
        .method = "POST", .path = "/v2/sandboxes", .body = body, .tick = tick, .data = data
    };
    AUTO_JSON *view = NULL;

    return client_call(client, &call, &view, err) < 0 ? NULL : description_of(view, target, err);
}

json_t *client_sandbox_get(struct client *client, const char *reference, struct target *target,
                           struct error *err)
{
    g_autofree char *path = sandbox_path("/sandboxes/", reference, "?state=any", err);
    const struct call call = { .method = "GET", .path = path };
    AUTO_JSON *view = NULL;

    if (!path || client_call(client, &call, &view, err) < 0)
        return NULL;
    return description_of(view, target, err);
}

/* Each key and value is encoded twice, as E2B's clients do. */
char *client_label_filter(const char *const *labels)
{
    GString *filter = g_string_new(NULL);

    for (; *labels; labels++) {
        g_auto(GStrv) parts = g_strsplit(*labels, "=", 2);

        for (char **part = parts; *part; part++) {
            g_autofree char *once = client_path("", *part, "");
            g_autofree char *twice = client_path(part > parts  ? "="
                                                 : filter->len ? "&"
                                                               : "",
                                                 once, "");
            g_string_append(filter, twice);
        }
    }
    return g_string_free(filter, FALSE);
}

json_t *client_sandbox_list(struct client *client, const char *const *labels, struct error *err)
{
    g_autofree char *filter = client_label_filter(labels);
    g_autofree char *first = client_path("/v2/sandboxes?state=any&order=asc&metadata=", filter, "");
    g_autofree char *token = NULL;
    AUTO_JSON *all = json_array();

    do {
        g_autofree char *more = token ? client_path("&nextToken=", token, "") : NULL;
        g_autofree char *path = g_strconcat(first, more, NULL);
        const struct call call = { .method = "GET", .path = path, .next_token = &token };
        AUTO_JSON *page = NULL;
        const json_t *view;
        size_t i;

        g_clear_pointer(&token, g_free);
        if (client_call(client, &call, &page, err) < 0)
            return NULL;
        json_array_foreach (page, i, view)
            if (json_array_append_new(all, description_of(view, NULL, err)) < 0)
                return NULL;
    } while (token);
    return TAKE(all);
}

json_t *client_sandbox_fork(struct client *client, const char *reference,
                            const struct fork_options *options, struct target *targets,
                            struct error *err)
{
    g_autofree char *path = sandbox_path("/sandboxes/", reference, "/fork", err);
    AUTO_JSON *body =
        json_pack("{s:I, s:{s:I, s:b, s:b, s:b, s:o, s:o}}", "count", (json_int_t)options->count,
                  "ramet", "ttl_ms", (json_int_t)options->ttl_ms, "strict", options->strict,
                  "allow_shared", options->allow_shared, "bound", options->ephemeral, "node",
                  json_text(options->node), "name", json_text(options->name));
    const struct call call = { .method = "POST", .path = path, .body = body };
    AUTO_JSON *children = json_array();
    AUTO_JSON *items = NULL;
    json_t *item;
    size_t i;

    if (!path || client_call(client, &call, &items, err) < 0)
        return NULL;
    json_array_foreach (items, i, item) {
        const json_t *view = json_object_get(item, "sandbox");
        struct target *target = targets && (int64_t)i < options->count ? &targets[i] : NULL;

        if (json_array_append_new(children,
                                  view ? description_of(view, target, err) : json_incref(item)) < 0)
            return NULL;
    }
    return TAKE(children);
}

json_t *client_sandbox_rollback(struct client *client, const char *reference, const char *snapshot,
                                struct error *err)
{
    g_autofree char *path = sandbox_path("/ramet/v1/sandboxes/", reference, "/rollback", err);
    AUTO_JSON *body = json_pack("{s:o}", "snapshot", json_text(snapshot));
    const struct call call = { .method = "POST", .path = path, .body = body };
    AUTO_JSON *view = NULL;

    if (!path || client_call(client, &call, &view, err) < 0)
        return NULL;
    return description_of(view, NULL, err);
}

int client_sandbox_remove(struct client *client, const char *reference, struct error *err)
{
    return client_delete(client, "/sandboxes/", reference, err);
}

json_t *client_sandbox_audit(struct client *client, const char *reference, struct error *err)
{
    g_autofree char *path = sandbox_path("/ramet/v1/sandboxes/", reference, "/audit", err);
    const struct call call = { .method = "POST", .path = path };
    AUTO_JSON *report = NULL;

    if (!path || client_call(client, &call, &report, err) < 0)
        return NULL;
    if (!json_object_get(report, "processes")) {
        error_set(err, ERROR_UNAVAILABLE, "the reply holds no report");
        return NULL;
    }
    return TAKE(report);
}

json_t *client_sandbox_logs(struct client *client, const char *reference, struct error *err)
{
    g_autofree char *path = sandbox_path("/ramet/v1/sandboxes/", reference, "/logs", err);
    const struct call call = { .method = "GET", .path = path };
    AUTO_JSON *logs = NULL;

    if (!path || client_call(client, &call, &logs, err) < 0)
        return NULL;
    if (!json_get_text(logs, "console") || !json_get_text(logs, "vmm")) {
        error_set(err, ERROR_UNAVAILABLE, "the reply holds no logs");
        return NULL;
    }
    return TAKE(logs);
}

json_t *client_snapshot_description(const json_t *view, struct error *err)
{
    json_t *description = json_object_get(view, "ramet");

    if (!description)
        error_set(err, ERROR_UNAVAILABLE, "the reply does not describe a snapshot");
    return json_incref(description);
}

json_t *client_snapshot_get(struct client *client, const char *name, struct error *err)
{
    g_autofree char *path = client_path(SNAPSHOTS_PATH "/", name, "");
    const struct call call = { .method = "GET", .path = path };
    AUTO_JSON *view = NULL;

    return client_call(client, &call, &view, err) < 0 ? NULL
                                                      : client_snapshot_description(view, err);
}

json_t *client_snapshot_create(struct client *client, const char *sandbox, const char *name,
                               const struct snapshot_options *options, struct error *err)
{
    g_autofree char *path = client_path("/sandboxes/", sandbox, "/snapshots");
    AUTO_JSON *body = json_pack("{s:o, s:b, s:{s:b, s:b}}", "name", json_text(name), "memory",
                                !options->disk_only, "ramet", "replace", options->replace,
                                "allow_shared", options->allow_shared);
    const struct call call = { .method = "POST", .path = path, .body = body };
    AUTO_JSON *view = NULL;

    return client_call(client, &call, &view, err) < 0 ? NULL
                                                      : client_snapshot_description(view, err);
}

int client_snapshot_check_name(struct client *client, const char *name, bool replace,
                               struct error *err)
{
    g_autofree char *path =
        client_path(SNAPSHOTS_PATH "/", name, replace ? "/available?replace=true" : "/available");
    const struct call call = { .method = "GET", .path = path };

    return *name ? client_call(client, &call, NULL, err)
                 : error_set(err, ERROR_INVALID, "the snapshot's name is empty");
}
