/* E2B's routes for the files in a volume. */
#include "api/handlers/volumes.h"
#include "api/http/spool.h"
#include "base/tenant.h"
#include "sandbox/volume_commit.h"
#include "sandbox/volume_users.h"
#include "volume/files.h"

#include <sys/stat.h>

#define MAX_ID (UINT32_MAX - 1)

static int commit_writer(struct request *request, const char *id, struct error *err)
{
    struct cluster_session *session = request->client_conn->session;
    g_autofree char *name = g_uri_escape_string(request->parameter, NULL, FALSE);
    g_autofree char *path = g_strdup_printf(PEER_ROUTES "sandboxes/%s/volumes/%s", id, name);
    AUTO_JSON *reply = NULL;
    int elsewhere =
        session ? cluster_reach_owner(session, id, path, NULL, request->socket, &reply, err) : 0;

    if (elsewhere < 0)
        return error_wrap(err, "reach sandbox %s, which writes to the volume", id);
    if (!elsewhere) {
        AUTO(sandbox_unrefp)
        struct sandbox *own = sandbox_table_find_exact(request->supervisor->sandboxes, id);

        return own ? volume_commit_as_writer(request->supervisor, own, request->parameter, err) : 0;
    }
    return json_object_get(reply, "failure") ? json_to_error(json_object_get(reply, "failure"), err)
                                             : 0;
}

/* Returns the volume's row, once that has all that its writer has written. */
static json_t *find_current(struct request *request, struct error *err)
{
    AUTO_JSON *row = volumes_find(request->artifacts, request->parameter, err);

    /* A key with which the volume is shared must not reach the sandbox that writes. */
    if (!json_get_text(row, "writer") ||
        (request->key && !tenant_owns(request->key->name, request->parameter)))
        return TAKE(row);
    return commit_writer(request, json_get_text(row, "writer"), err) < 0
               ? NULL
               : volumes_find(request->artifacts, request->parameter, err);
}

static const char *path_of(struct request *request)
{
    return request_query(request, "path", "/");
}

static int reply_entry(struct request *request, unsigned status, const json_t *row,
                       struct error *err)
{
    json_t *entry =
        row ? volume_files_describe(request->artifacts->store, row, path_of(request), err) : NULL;

    return entry ? reply_json(request, status, entry) : -1;
}

int handle_volume_describe(struct request *request, struct error *err)
{
    STORE_SCOPE(request->artifacts->store);
    AUTO_JSON *row = find_current(request, err);

    return reply_entry(request, MHD_HTTP_OK, row, err);
}

int handle_volume_list_folder(struct request *request, struct error *err)
{
    STORE_SCOPE(request->artifacts->store);
    int64_t depth = 1;
    AUTO_JSON *row = request_query_int(request, "depth", 1, INT32_MAX, &depth, err) < 0
                         ? NULL
                         : find_current(request, err);
    json_t *entries =
        row ? volume_files_list(request->artifacts->store, row, path_of(request), depth, err)
            : NULL;

    return entries ? reply_json(request, MHD_HTTP_OK, entries) : -1;
}

int handle_volume_read(struct request *request, struct error *err)
{
    STORE_SCOPE(request->artifacts->store);
    AUTO_JSON *row = find_current(request, err);
    struct blob file;

    if (!row || volume_files_open(request->artifacts->store, row, path_of(request), &file, err) < 0)
        return -1;
    return reply_from_fd(request, file.fd, file.offset, file.size);
}

struct edit {
    struct supervisor *supervisor;
    const struct file_change *change;
    json_t **entry;
};

/* The entry is described under the volume's lock, while its tree is still the cached one. */
static int edit_row(json_t *row, void *data, struct error *err)
{
    const struct edit *edit = data;
    struct store *store = edit->supervisor->artifacts->store;

    if (volume_users_refuse_writer(edit->supervisor, row, NULL, err) < 0 ||
        volume_files_change(store, row, edit->change, err) < 0)
        return -1;
    json_decref(*edit->entry);
    *edit->entry = volume_files_describe(store, row, edit->change->path, err);
    if (edit->change->action == FILE_REMOVE)
        return VOLUME_ADDS_NO_FILES;
    return *edit->entry ? 1 : -1;
}

static int reply_change(struct request *request, unsigned status, struct file_change change,
                        struct error *err)
{
    STORE_SCOPE(request->artifacts->store);

    change.path = path_of(request);

    AUTO_JSON *entry = NULL;
    AUTO_JSON *row = volumes_change(request->artifacts, request->parameter, edit_row,
                                    &(struct edit){ request->supervisor, &change, &entry }, err);
    if (row && change.action == FILE_REMOVE)
        return reply_empty(request, status);
    return row ? reply_json(request, status, TAKE(entry)) : -1;
}

static int reply_created(struct request *request, struct file_change change, struct error *err)
{
    struct file_metadata *metadata = &change.metadata;

    *metadata = (struct file_metadata){ -1, -1, -1 };
    change.force = request_query_flag(request, "force");
    if (request_query_int(request, "uid", 0, MAX_ID, &metadata->uid, err) < 0 ||
        request_query_int(request, "gid", 0, MAX_ID, &metadata->gid, err) < 0 ||
        request_query_int(request, "mode", 0, ALLPERMS, &metadata->mode, err) < 0)
        return -1;
    return reply_change(request, MHD_HTTP_CREATED, change, err);
}

int handle_volume_write(struct request *request, struct error *err)
{
    const struct spool *spool = request->spool;
    const struct blob contents = { .fd = spool ? spool->fd : -1, .size = spool ? spool->size : 0 };

    return reply_created(request, (struct file_change){ FILE_WRITE, .contents = contents }, err);
}

int handle_volume_make_folder(struct request *request, struct error *err)
{
    return reply_created(request, (struct file_change){ .action = FILE_MAKE_FOLDER }, err);
}

int handle_volume_set_metadata(struct request *request, struct error *err)
{
    struct file_change change = { FILE_SET_METADATA, .metadata = { -1, -1, -1 } };

    if (json_field_int(request->json, "uid", 0, MAX_ID, &change.metadata.uid, err) < 0 ||
        json_field_int(request->json, "gid", 0, MAX_ID, &change.metadata.gid, err) < 0 ||
        json_field_int(request->json, "mode", 0, ALLPERMS, &change.metadata.mode, err) < 0)
        return -1;
    return reply_change(request, MHD_HTTP_OK, change, err);
}

int handle_volume_remove_path(struct request *request, struct error *err)
{
    return reply_change(request, MHD_HTTP_NO_CONTENT, (struct file_change){ .action = FILE_REMOVE },
                        err);
}
