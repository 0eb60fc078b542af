/* The calls of E2B's filesystem.Filesystem service other than those of watchers.c. */
#include "api/handlers/entries.h"
#include "api/handlers/handlers.h"
#include "api/handlers/steps.h"

enum { ANY_NUMBER = -1 };

/* The reply is the `wanted` entries that the helper gives, between `opening` and `closing`. */
static int reply_entries(struct request *request, const char *const *argv, int wanted,
                         const char *opening, const char *closing, struct error *err)
{
    AUTO(helper_clear) struct helper helper = { 0 };
    g_autoptr(GString) body = g_string_new(opening);
    bool extended = json_is_object(json_object_get(request->json, "ramet"));
    const char *user = request_user(request, err);

    if (!user || helper_start(&helper, request, argv, user, 0, err) < 0)
        return -1;

    int count = entries_collect(&helper, extended, NULL, body, err);
    if (count < 0)
        return -1;
    if (wanted != ANY_NUMBER && count != wanted)
        return error_set(err, ERROR_INTERNAL, "the guest's agent gave %d entries instead of %d",
                         count, wanted);
    return reply_text(request, "application/json", g_string_append(TAKE(body), closing));
}

/* Notes a call in the history, and returns `result`. `destination` may be NULL. */
static int note(struct request *request, const char *operation, const char *path,
                const char *destination, int result, const struct error *err)
{
    struct error same_as_err;
    const struct file_call call = { operation, path, request_user(request, &same_as_err),
                                    json_pack("{s:s*}", "destination", destination) };

    return steps_note_file(request, call, result, err);
}

static int reply_entry(struct request *request, const char *const *argv, struct error *err)
{
    return note(request, argv[0], argv[1], argv[2],
                reply_entries(request, argv, 1, "{\"entry\":", "}", err), err);
}

/* An empty path would mean the user's home, which no client wants to move or remove by default. */
static int require_path(const struct request *request, const char *key, const char **path,
                        struct error *err)
{
    *path = "";
    if (json_field_text(request->json, key, path, err) < 0)
        return -1;
    return **path ? 0 : error_set(err, ERROR_INVALID, "%s is required", key);
}

int handle_stat(struct request *request, struct error *err)
{
    const char *argv[] = { "stat", "", NULL };

    return json_field_text(request->json, "path", &argv[1], err) < 0
               ? -1
               : reply_entry(request, argv, err);
}

int handle_list_dir(struct request *request, struct error *err)
{
    g_autoptr(GPtrArray) argv = g_ptr_array_new();
    const char *path = "";
    json_t *more = NULL;
    json_t *own = NULL;
    int64_t depth = 1;

    if (json_field_text(request->json, "path", &path, err) < 0 ||
        json_field_int(request->json, "depth", 0, UINT32_MAX, &depth, err) < 0 ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_texts(own, "more_paths", &more, err) < 0)
        return -1;

    g_autofree char *depth_text = g_strdup_printf("%ld", depth);
    g_ptr_array_add(argv, "list");
    g_ptr_array_add(argv, depth_text);
    g_ptr_array_add(argv, (char *)path);
    for (size_t i = 0; i < json_array_size(more); i++)
        g_ptr_array_add(argv, (char *)json_string_value(json_array_get(more, i)));
    g_ptr_array_add(argv, NULL);

    int result = reply_entries(request, (const char *const *)argv->pdata, ANY_NUMBER,
                               "{\"entries\":[", "]}", err);
    return note(request, "list", path, NULL, result, err);
}

int handle_make_dir(struct request *request, struct error *err)
{
    const char *argv[] = { "mkdir", NULL, NULL };

    return require_path(request, "path", &argv[1], err) < 0 ? -1 : reply_entry(request, argv, err);
}

int handle_move(struct request *request, struct error *err)
{
    const char *argv[] = { "move", NULL, NULL, NULL };

    if (require_path(request, "source", &argv[1], err) < 0 ||
        require_path(request, "destination", &argv[2], err) < 0)
        return -1;
    return reply_entry(request, argv, err);
}

int handle_remove(struct request *request, struct error *err)
{
    const char *argv[] = { "remove", NULL, NULL };

    return require_path(request, "path", &argv[1], err) < 0
               ? -1
               : note(request, argv[0], argv[1], NULL,
                      reply_entries(request, argv, 0, "{", "}", err), err);
}
