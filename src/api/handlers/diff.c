/* What a sandbox has changed. A sandbox on another node is a side that its owner runs for us. */
#include "api/handlers/handlers.h"
#include "artifacts/build_ids.h"
#include "artifacts/snapshots.h"
#include "base/tenant.h"
#include "diff/compare.h"

#include <limits.h>
#include <sys/stat.h>

enum { DEFAULT_LIMIT = 1000, MAX_LIMIT = 100 * 1000, MAX_FILTERS = 256 };

/* The session is this side's own, so the other node's VM ends with the diff. */
struct remote_side {
    struct diff_side side;
    struct cluster_session *session;
    char *reference;
    char *tenant;
};

/* Returns as cluster_reach_owner does. Takes `body`. */
static int ask_owner(struct remote_side *remote, json_t *body, int hangup_fd, json_t **reply,
                     struct error *err)
{
    AUTO_JSON *owned = body;
    g_autofree char *name = g_uri_escape_string(remote->reference, NULL, FALSE);
    g_autofree char *path = g_strdup_printf(PEER_ROUTES "sandboxes/%s/diff", name);

    json_object_set_new(owned, "tenant", json_text(remote->tenant));

    int found =
        cluster_reach_owner(remote->session, remote->reference, path, owned, hangup_fd, reply, err);
    const json_t *failure = found > 0 ? json_object_get(*reply, "failure") : NULL;
    return failure ? json_to_error(failure, err) : found;
}

static GBytes *run_remotely(struct diff_side *side, const char *const *argv, GBytes *input,
                            int hangup_fd, struct error *err)
{
    json_t *words = json_array();
    AUTO_JSON *reply = NULL;

    for (; *argv; argv++)
        json_array_append_new(words, json_text(*argv));

    int found =
        ask_owner((struct remote_side *)side,
                  json_pack("{s:o, s:o}", "argv", words, "input",
                            json_base64(g_bytes_get_data(input, NULL), g_bytes_get_size(input))),
                  hangup_fd, &reply, err);
    const char *encoded = json_get_text(reply, "output");
    GBytes *output = found > 0 && encoded ? text_decode_base64(encoded) : NULL;
    if (found >= 0 && !output)
        error_fill(err, ERROR_UNAVAILABLE, 0, "it has moved or ended meanwhile; try again");
    return output;
}

static void destroy_remote(struct diff_side *side)
{
    struct remote_side *remote = (struct remote_side *)side;

    cluster_session_free(remote->session);
    g_free(remote->reference);
    g_free(remote->tenant);
}

/* Sets `*out` only if another node owns the sandbox. */
static int open_remote(struct request *request, const char *reference, struct diff_side **out,
                       struct error *err)
{
    struct remote_side *remote = g_new(struct remote_side, 1);
    AUTO(diff_side_freep) struct diff_side *side = &remote->side;
    AUTO_JSON *reply = NULL;

    *remote = (struct remote_side){ { NULL, run_remotely, destroy_remote },
                                    cluster_session_new(request->service->cluster),
                                    g_strdup(reference),
                                    g_strdup(request_tenant(request)) };

    int found = ask_owner(remote, json_object(), request->socket, &reply, err);
    if (found > 0) {
        side->facts = json_incref(json_object_get(reply, "facts"));
        g_free(remote->reference);
        remote->reference = g_strdup(json_get_text(side->facts, "name"));
        *out = TAKE(side);
    }
    return MIN(found, 0);
}

static json_t *serve_peer(struct request *request, struct error *err)
{
    struct diff_side **side = &request->client_conn->diff_side;
    AUTO(api_key_freep) struct api_key *key = NULL;
    json_t *words = NULL;
    const char *tenant = NULL;
    const char *encoded = "";

    if (!request_sandbox(request, err) ||
        json_field_texts(request->json, "argv", &words, err) < 0 ||
        json_field_text(request->json, "input", &encoded, err) < 0 ||
        json_field_text(request->json, "tenant", &tenant, err) < 0)
        return NULL;
    if (*side && strcmp(json_get_text((*side)->facts, "name"), request->sandbox->record.id) != 0)
        g_clear_pointer(side, diff_side_free);
    if (!*side && api_keys_require(request->artifacts, tenant, &key, err) == 0)
        *side = diff_side_of_sandbox(request->supervisor, key, request->sandbox, err);
    if (!*side || !words)
        return *side ? json_pack("{s:O}", "facts", (*side)->facts) : NULL;

    g_autofree const char **argv = g_new0(const char *, json_array_size(words) + 1);
    for (size_t i = 0; i < json_array_size(words); i++)
        argv[i] = json_string_value(json_array_get(words, i));

    g_autoptr(GBytes) input = text_decode_base64(encoded);
    g_autoptr(GBytes) output = (*side)->run(*side, argv, input, request->socket, err);
    return output ? json_pack("{s:o}", "output",
                              json_base64(g_bytes_get_data(output, NULL), g_bytes_get_size(output)))
                  : NULL;
}

int handle_peer_diff(struct request *request, struct error *err)
{
    json_t *answer = serve_peer(request, err);

    return reply_json(request, MHD_HTTP_OK,
                      answer ? answer : json_pack("{s:o}", "failure", json_from_error(err)));
}

/* What a sandbox is compared with. */
struct baseline {
    const char *type;
    struct diff_side *side; /* NULL for the sandbox's own image */
};

static void baseline_clear(struct baseline *baseline)
{
    g_clear_pointer(&baseline->side, diff_side_free);
}

/* A name as the client would give it. */
static const char *shown(const struct request *request, const char *name)
{
    return request->key ? tenant_unqualified(name) : name;
}

static int open_origin(struct request *request, struct baseline *out, struct error *err)
{
    const struct spec *spec = &request->sandbox->record.spec;
    const char *name = shown(request, spec->from);

    /* Release 0.1.0 did not note a snapshot's disk. */
    if (!spec->from_disk && strcmp(spec->from, spec->image) == 0)
        return 0;
    out->type = "snapshot";
    if (request_source_name(request, &name, err) < 0)
        return -1;
    if (spec->from_disk && strcmp(name, spec->from) == 0) {
        out->side =
            diff_side_of_snapshot(request->supervisor, request->key, name, spec->from_disk, err);
        if (out->side || err->kind != ERROR_NOT_FOUND)
            return out->side ? 0 : -1;
    }
    return error_set(err, ERROR_NOT_FOUND,
                     "the sandbox began as the snapshot '%s', which %s; to compare it with its "
                     "image, add: --since %s",
                     shown(request, spec->from),
                     spec->from_disk ? "has been removed or replaced" : "may have been replaced",
                     shown(request, spec->image));
}

static int open_sibling(struct request *request, const char *since, struct baseline *out,
                        struct error *err)
{
    const char *reference = request_own_name(request, since);

    out->type = "sandbox";
    if (request->service->cluster && open_remote(request, reference, &out->side, err) < 0)
        return -1;
    if (out->side)
        return 0;

    AUTO(sandbox_unrefp)
    struct sandbox *sibling = sandbox_table_find(request->supervisor->sandboxes, reference, err);
    if (!sibling && err->kind == ERROR_NOT_FOUND)
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no snapshot or sandbox named '%.200s', and the sandbox's image "
                         "is '%s'",
                         since, shown(request, request->sandbox->record.spec.image));
    out->side =
        sibling ? diff_side_of_sandbox(request->supervisor, request->key, sibling, err) : NULL;
    return out->side ? 0 : -1;
}

static int open_baseline(struct request *request, const char *since, struct baseline *out,
                         struct error *err)
{
    const char *name = since;

    out->type = "image";
    if (!since)
        return open_origin(request, out, err);
    if (!*since || !g_utf8_validate(since, -1, NULL))
        return error_set(err, ERROR_INVALID, "'since' must name a snapshot or a sandbox");
    if (strcmp(since, shown(request, request->sandbox->record.spec.image)) == 0)
        return 0;
    if (request_source_name(request, &name, err) < 0)
        return -1;

    AUTO_JSON *row = build_ids_resolve(request->artifacts, name, err);
    if (!row)
        return err->kind == ERROR_UNAVAILABLE ? -1 : open_sibling(request, since, out, err);
    out->type = "snapshot";
    out->side = diff_side_of_snapshot(request->supervisor, request->key, json_get_text(row, "name"),
                                      NULL, err);
    return out->side ? 0 : -1;
}

static enum MHD_Result add_path(void *paths, enum MHD_ValueKind kind, const char *key,
                                const char *value)
{
    (void)kind;
    if (strcmp(key, "path") == 0)
        g_ptr_array_add(paths, g_uri_unescape_string(value ? value : "", NULL));
    return MHD_YES;
}

/* Ends `paths` with NULL. A relative path starts where the sandbox's commands do. */
static int read_paths(struct request *request, GPtrArray *paths, struct error *err)
{
    const char *cwd = request->sandbox->record.spec.cwd;

    MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, add_path, paths);
    if (paths->len > MAX_FILTERS)
        return error_set(err, ERROR_INVALID, "a diff takes at most %d paths", MAX_FILTERS);
    for (guint i = 0; i < paths->len; i++) {
        g_autofree char *path = paths->pdata[i];

        paths->pdata[i] = g_build_filename("/", path && *path != '/' && cwd ? cwd : "", path, NULL);
        if (!path || !*path || strlen(paths->pdata[i]) >= PATH_MAX)
            return error_set(err, ERROR_INVALID, "a path must have 1 to %d bytes, and no NUL",
                             PATH_MAX - 1);
    }
    g_ptr_array_add(paths, NULL);
    return 0;
}

static json_t *describe_file(const struct diff_file *file)
{
    char mode[8];

    snprintf(mode, sizeof(mode), "%04o", file->mode & ALLPERMS);
    return !file->mode ? json_null()
                       : json_pack("{s:s, s:s, s:I, s:I, s:I}", "type",
                                   S_ISREG(file->mode)   ? "file"
                                   : S_ISDIR(file->mode) ? "directory"
                                   : S_ISLNK(file->mode) ? "symlink"
                                                         : "other",
                                   "mode", mode, "uid", (json_int_t)file->uid, "gid",
                                   (json_int_t)file->gid, "size", (json_int_t)file->size);
}

static json_t *describe_change(const struct diff_change *change)
{
    const GString *patch = change->patch;
    json_t *view =
        json_pack("{s:s, s:o, s:o, s:o, s:s*}", "change",
                  !change->before.mode ? "A"
                  : change->after.mode ? "C"
                                       : "D",
                  "path", json_text(change->path), "before", describe_file(&change->before),
                  "after", describe_file(&change->after), "omitted", change->omitted);

    if (!g_utf8_validate(change->path, -1, NULL))
        json_object_set_new(view, "path_base64", json_base64(change->path, strlen(change->path)));
    if (!patch || patch->len == 0)
        return view;
    if (change->is_binary)
        json_object_set_new(view, "binary", json_true());
    if (g_utf8_validate_len(patch->str, patch->len, NULL))
        json_object_set_new(view, "patch", json_string(patch->str));
    else
        json_object_set_new(view, "patch_base64", json_base64(patch->str, patch->len));
    return view;
}

static void append_json(GString *out, const char *before, json_t *value)
{
    AUTO_JSON *owned = value;
    g_autofree char *text = json_encode(owned, JSON_COMPACT | JSON_ENCODE_ANY);

    g_string_append(g_string_append(out, before), text);
}

/* One change at a time, since a whole page takes many times the memory as a tree of values. */
static int reply_page(struct request *request, const struct baseline *baseline,
                      const GPtrArray *page, bool truncated)
{
    const char *name = baseline->side ? json_get_text(baseline->side->facts, "name")
                                      : request->sandbox->record.spec.image;
    const struct diff_change *last = truncated ? page->pdata[page->len - 1] : NULL;
    g_autofree char *token =
        last ? g_strdelimit(g_base64_encode((guchar *)last->path, strlen(last->path)), "+", '-')
             : NULL;
    GString *out = g_string_new(NULL);

    append_json(out, "{\"since\":",
                json_pack("{s:s, s:s}", "type", baseline->type, "name", shown(request, name)));
    g_string_append(out, ",\"changes\":[");
    for (guint i = 0, count = 0; i < page->len; i++) {
        const struct diff_change *change = page->pdata[i];

        /* A new file may have gone again before its contents were read. */
        if (change->before.mode || change->after.mode)
            append_json(out, count++ ? "," : "", describe_change(change));
    }
    append_json(out, "],\"truncated\":", json_boolean(truncated));
    append_json(out, ",\"next_token\":", json_text(token));
    return reply_text(request, "application/json", g_string_append_c(out, '}'));
}

int handle_diff(struct request *request, struct error *err)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GBytes) token = text_decode_base64(request_query(request, "next_token", ""));
    const char *since = request_query(request, "since", NULL);
    AUTO(baseline_clear) struct baseline baseline = { 0 };
    int64_t limit = DEFAULT_LIMIT;
    int64_t file_bytes = DIFF_FILE_MAX_BYTES;
    bool truncated;

    if (!request_sandbox(request, err) || read_paths(request, paths, err) < 0 ||
        request_query_int(request, "limit", 1, MAX_LIMIT, &limit, err) < 0 ||
        request_query_int(request, "max_file_bytes", 0, DIFF_FILE_MAX_BYTES, &file_bytes, err) < 0)
        return -1;
    if (!token)
        return error_set(err, ERROR_INVALID, "'next_token' is not that of a page");
    if (open_baseline(request, since, &baseline, err) < 0)
        return -1;

    AUTO(diff_side_freep)
    struct diff_side *side =
        diff_side_of_sandbox(request->supervisor, request->key, request->sandbox, err);
    g_autofree char *start = g_strndup(g_bytes_get_data(token, NULL), g_bytes_get_size(token));
    const struct diff_request wanted = { .before = baseline.side,
                                         .after = side,
                                         .before_is_origin = !since,
                                         .paths = (const char *const *)paths->pdata,
                                         .start_after = start ? start : "",
                                         .limit = (guint)limit,
                                         .with_patches = request_query_flag(request, "patch"),
                                         .max_file_bytes = (uint64_t)file_bytes,
                                         .scratch = request->artifacts->home->scratch,
                                         .hangup_fd = request->socket };
    g_autoptr(GPtrArray) page = side ? diff_compare(&wanted, &truncated, err) : NULL;
    return page ? reply_page(request, &baseline, page, truncated) : -1;
}
