/* The routes for snapshots and the space that they take. */
#include "api/handlers/handlers.h"
#include "api/handlers/views.h"
#include "api/http/piped.h"
#include "artifacts/gc.h"
#include "artifacts/transfer.h"
#include "artifacts/visibility.h"
#include "base/tenant.h"
#include "base/text.h"
#include "sandbox/checkpoint.h"
#include "sandbox/key_limits.h"
#include "sandbox/rollback.h"
#include "template/tags.h"

/* Takes `description`. */
static json_t *view_snapshot(const struct request *request, json_t *description)
{
    json_t *name = json_object_get(description, "name");

    /* A shared snapshot says nothing of the administrator's sandbox, or of what the store had. */
    if (request->key && !tenant_owns(request->key->name, json_string_value(name))) {
        json_object_update_new(description, json_pack("{s:n, s:i}", "source", "added_bytes", 0));
        json_object_del(description, "mounts");
    }
    return json_pack("{s:O, s:[O], s:o}", "snapshotID", name, "names", name, "ramet", description);
}

static int reply_snapshot(struct request *request, unsigned status, json_t *description)
{
    return description ? reply_json(request, status, view_snapshot(request, description)) : -1;
}

int handle_snapshot_create(struct request *request, struct error *err)
{
    g_autofree char *unnamed = text_random_hex(10);
    /* In E2B, a name that is used again gets a new version. */
    struct snapshot_request snapshot = { .name = unnamed, .with_memory = true, .replace = true };
    json_t *own = NULL;

    if (!request_sandbox(request, err) ||
        json_field_text(request->json, "name", &snapshot.name, err) < 0 ||
        json_field_flag(request->json, "memory", &snapshot.with_memory, err) < 0 ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_flag(own, "replace", &snapshot.replace, err) < 0 ||
        risks_read_tolerance(request->json, &snapshot.tolerance, err) < 0)
        return -1;
    snapshot.name = request_new_name(request, snapshot.name);
    return reply_snapshot(
        request, MHD_HTTP_CREATED,
        checkpoint_snapshot(request->supervisor, request->sandbox, &snapshot, err));
}

/* A name without a tag matches all of its tags. */
static bool is_named(const char *name, const char *wanted)
{
    g_autofree char *plain = snapshots_plain_name(wanted);

    return strcmp(name, plain) == 0 ||
           (g_str_has_prefix(name, wanted) && name[strlen(wanted)] == ':');
}

int handle_rollback(struct request *request, struct error *err)
{
    const char *snapshot = NULL;

    if (!request_sandbox(request, err) ||
        json_field_text(request->json, "snapshot", &snapshot, err) < 0)
        return -1;
    if (!snapshot || !*snapshot)
        return error_set(err, ERROR_INVALID, "'snapshot' must be the name of a snapshot");
    if (!request->key)
        key_limits_exempt(request->supervisor, request->sandbox);
    if (request_source_name(request, &snapshot, err) < 0 ||
        rollback_sandbox(request->supervisor, request->sandbox, snapshot, request->socket, err) < 0)
        return -1;
    return reply_json(request, MHD_HTTP_OK, view_sandbox(request, request->sandbox));
}

/* Lists snapshots by name. A page's last name is its token. Without a limit there is one page. */
int handle_snapshot_list(struct request *request, struct error *err)
{
    AUTO_JSON *all = visibility_list(request->artifacts, request->key, CATALOG_SNAPSHOTS, err);
    const char *source = request_query(request, "sandboxID", NULL);
    const char *wanted = request_query(request, "name", NULL);
    const char *last = request_query(request, "nextToken", "");
    int64_t limit = INT64_MAX;
    bool more = false;

    if (!all || request_source_name(request, &wanted, err) < 0 ||
        request_query_int(request, "limit", 1, PAGE_MAX, &limit, err) < 0)
        return -1;

    json_t *views = json_array();
    for (size_t i = 0; i < json_array_size(all) && !more; i++) {
        const char *name = json_get_text(json_array_get(all, i), "name");
        AUTO_JSON *view = view_snapshot(request, snapshots_describe_row(json_array_get(all, i)));

        if (strcmp(name, last) <= 0 || snapshots_is_cached(name) ||
            (wanted && !is_named(name, wanted)) ||
            (source &&
             g_strcmp0(source, json_get_text(json_object_get(view, "ramet"), "source")) != 0))
            continue;
        more = json_array_size(views) == (size_t)limit;
        if (!more) {
            json_array_append(views, view);
            last = name;
        }
    }
    reply_json(request, MHD_HTTP_OK, views);
    reply_header(request, NEXT_TOKEN_HEADER, more ? last : NULL);
    return 0;
}

int handle_snapshot_info(struct request *request, struct error *err)
{
    return reply_snapshot(request, MHD_HTTP_OK,
                          snapshots_describe(request->artifacts, request->parameter, err));
}

int handle_snapshot_name(struct request *request, struct error *err)
{
    const struct snapshot_request snapshot = { .name =
                                                   request_new_name(request, request->parameter),
                                               .replace = request_query_flag(request, "replace") };

    if (snapshots_check_name(request->artifacts, &snapshot, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_snapshot_remove(struct request *request, struct error *err)
{
    return tags_remove_template(request->artifacts, request->parameter, err) < 0
               ? -1
               : reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_snapshot_verify(struct request *request, struct error *err)
{
    STORE_SCOPE(request->artifacts->store);
    AUTO(manifest_freep)
    struct manifest *manifest = snapshots_verify(request->artifacts, request->parameter, err);

    return manifest ? handle_snapshot_info(request, err) : -1;
}

static json_t *run_export(const struct request *request, const json_t *data, int fd,
                          struct error *err)
{
    (void)data;
    return transfer_export(request->artifacts, request->parameter, fd, err) < 0 ? NULL
                                                                                : json_true();
}

int handle_snapshot_export(struct request *request, struct error *err)
{
    return piped_reply(request, "application/x-tar", run_export, NULL, err);
}

static json_t *run_import(const struct request *request, const json_t *data, int fd,
                          struct error *err)
{
    const struct snapshot_request snapshot = { .name = json_get_text(data, "name"),
                                               .replace = json_get_flag(data, "replace") };

    return transfer_import(request->artifacts, request_tenant(request), fd, &snapshot, err);
}

int receive_snapshot(struct request *request, const void *data, size_t size, struct error *err)
{
    if (!request->state) {
        const char *name = request_new_name(request, request_query(request, "name", NULL));

        if (piped_start(request, run_import,
                        json_pack("{s:o, s:b}", "name", json_text(name), "replace",
                                  request_query_flag(request, "replace")),
                        err) < 0)
            return -1;
    }
    piped_feed(request, data, size);
    return 0;
}

int handle_snapshot_import(struct request *request, struct error *err)
{
    if (!request->state)
        return error_set(err, ERROR_INVALID, "import the archive: it is empty");
    return reply_snapshot(request, MHD_HTTP_CREATED, piped_finish(request, err));
}

int handle_df(struct request *request, struct error *err)
{
    (void)err;
    return reply_json(request, MHD_HTTP_OK, gc_describe(request->artifacts));
}

int handle_gc(struct request *request, struct error *err)
{
    bool dry_run = false;
    bool cache = false;
    uint64_t bytes = 0;

    if (json_field_flag(request->json, "dry_run", &dry_run, err) < 0 ||
        json_field_flag(request->json, "cache", &cache, err) < 0 ||
        gc_collect(request->artifacts, dry_run, cache, &bytes, err) < 0)
        return -1;

    struct cluster *cluster = request->service->cluster;
    uint64_t remote_bytes = 0;
    if (cluster && cluster_collect(cluster, dry_run, &remote_bytes, err) < 0)
        return -1;
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:I, s:b, s:o*}", "freed_bytes", (json_int_t)bytes, "dry_run",
                                dry_run, "s3_freed_bytes",
                                cluster ? json_integer((json_int_t)remote_bytes) : NULL));
}
