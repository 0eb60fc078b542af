#include "api/handlers/volumes.h"

#include "api/handlers/caller.h"
#include "api/handlers/listing.h"
#include "api/handlers/views.h"
#include "api/http/spool.h"
#include "base/tenant.h"
#include "base/text.h"
#include "sandbox/volume_commit.h"
#include "sandbox/volume_users.h"
#include "volume/folders.h"
#include "volume/volumes.h"

/* Under "ramet" is what `ramet volume inspect` prints, which has no secret. */
static json_t *view_volume(const json_t *row, const GPtrArray *infos)
{
    const char *name = json_get_text(row, "name");
    g_autofree char *created = text_timestamp(json_get_int(row, "used_ms"));
    int64_t limit = json_get_int(row, "max_bytes");

    return json_pack("{s:s, s:s, s:{s:s, s:s, s:I, s:I, s:o, s:s, s:o}}", "volumeID", name, "name",
                     name, "ramet", "name", name, "digest", json_get_text(row, "digest"),
                     "used_bytes", (json_int_t)json_get_int(row, "device_bytes"), "stored_bytes",
                     (json_int_t)json_get_int(row, "size"), "size_bytes",
                     limit ? json_integer(limit) : json_null(), "created_at", created, "sandboxes",
                     volume_users_list(infos, row));
}

/* Takes `row`, which is NULL after a failure. Without a domain, an SDK would turn to E2B's own. */
static int reply_volume(struct request *request, unsigned status, json_t *row, struct error *err)
{
    AUTO_JSON *owned = row;
    g_autoptr(GPtrArray) infos = owned ? listing_visible(request, err) : NULL;

    if (!infos)
        return -1;

    json_t *view = view_volume(owned, infos);
    g_autofree char *token = caller_volume_token(request, owned);
    json_object_set_new(view, "token", json_string(token));
    view_add_domain(request, view);
    return reply_json(request, status, view);
}

int handle_volume_create(struct request *request, struct error *err)
{
    const char *name = "";
    json_t *own = NULL;
    int64_t size = 0;

    if (json_field_text(request->json, "name", &name, err) < 0 ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_int(own, "size_bytes", 0, INT64_MAX, &size, err) < 0)
        return -1;
    return reply_volume(
        request, MHD_HTTP_CREATED,
        volumes_create(request->artifacts, request_new_name(request, name), size, NULL, err), err);
}

static int body_of(const struct request *request, struct blob *out, struct error *err)
{
    if (!request->spool)
        return error_set(err, ERROR_INVALID, "the body must be a tar archive, and is empty");
    *out = (struct blob){ .fd = request->spool->fd, .size = request->spool->size };
    return 0;
}

int handle_volume_upload(struct request *request, struct error *err)
{
    struct blob files;
    const char *name = request_new_name(request, request->parameter);
    int64_t size = 0;

    if (request_query_int(request, "size_bytes", 0, INT64_MAX, &size, err) < 0 ||
        body_of(request, &files, err) < 0)
        return -1;
    return reply_volume(request, MHD_HTTP_CREATED,
                        volumes_create(request->artifacts, name, size, &files, err), err);
}

int handle_volume_list(struct request *request, struct error *err)
{
    AUTO_JSON *rows = volumes_list(request->artifacts, request->key, err);
    g_autoptr(GPtrArray) infos = rows ? listing_visible(request, err) : NULL;

    if (!infos)
        return -1;

    json_t *views = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append_new(views, view_volume(json_array_get(rows, i), infos));
    return reply_json(request, MHD_HTTP_OK, views);
}

int handle_volume_info(struct request *request, struct error *err)
{
    return reply_volume(request, MHD_HTTP_OK,
                        volumes_find(request->artifacts, request->parameter, err), err);
}

int handle_volume_remove(struct request *request, struct error *err)
{
    if (volume_users_remove(request->supervisor, request->parameter, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_volume_commit(struct request *request, struct error *err)
{
    const char *name = request_own_name(request, request->second_parameter);

    if (!request_sandbox(request, err) ||
        volume_commit(request->supervisor, request->sandbox, name, err) < 0)
        return -1;
    return reply_volume(request, MHD_HTTP_OK, volumes_find(request->artifacts, name, err), err);
}

/* The reply has a failure too, since the asking node gets no other. */
int handle_peer_commit(struct request *request, struct error *err)
{
    bool done = request_sandbox(request, err) &&
                volume_commit_as_writer(request->supervisor, request->sandbox,
                                        request->second_parameter, err) == 0;

    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:o*}", "failure", done ? NULL : json_from_error(err)));
}

static struct digest folder_key(const struct request *request)
{
    return tenant_digest(request_tenant(request), request->parameter);
}

int handle_folder_list(struct request *request, struct error *err)
{
    GString *listing = folders_list(request->artifacts, folder_key(request).hex, err);

    return listing ? reply_text(request, "application/octet-stream", listing) : -1;
}

int handle_folder_update(struct request *request, struct error *err)
{
    struct blob changes;
    json_t *version =
        body_of(request, &changes, err) < 0
            ? NULL
            : folders_update(request->artifacts, folder_key(request).hex,
                             request_query(request, "base", ""), &changes, request->socket, err);

    return version ? reply_json(request, MHD_HTTP_OK, version) : -1;
}
