#include "client/files.h"

#include "base/file.h"

#define SERVICE "/filesystem.Filesystem/"

/* A smaller file may be one of /proc or /sys, which have no ranges. */
enum { RANGE_FROM_BYTES = 1024 * 1024 };

/* Takes `body`, and returns one member of the reply. */
static json_t *ask(struct client *client, const struct target *target, const char *path,
                   json_t *body, const char *member, struct error *err)
{
    AUTO_JSON *owned = body;
    const struct call call = { .method = "POST", .path = path, .body = owned, .target = target };
    AUTO_JSON *reply = NULL;

    if (client_call(client, &call, &reply, err) < 0)
        return NULL;
    if (!json_object_get(reply, member))
        error_set(err, ERROR_UNAVAILABLE, "the reply has no %s", member);
    return json_incref(json_object_get(reply, member));
}

json_t *files_client_stat(struct client *client, const struct target *target, const char *path,
                          struct error *err)
{
    return ask(client, target, SERVICE "Stat",
               json_pack("{s:o, s:{}}", "path", json_text(path), "ramet"), "entry", err);
}

json_t *files_client_list(struct client *client, const struct target *target, const json_t *folders,
                          struct error *err)
{
    json_t *more = json_copy((json_t *)folders);

    json_array_remove(more, 0);
    return ask(client, target, SERVICE "ListDir",
               json_pack("{s:O, s:{s:o}}", "path", json_array_get(folders, 0), "ramet",
                         "more_paths", more),
               "entries", err);
}

struct reading {
    GByteArray *bytes;
    uint64_t skip;
    size_t most;
    bool enough;
};

static int receive_part(void *data, const void *bytes, size_t size, struct error *err)
{
    struct reading *reading = data;
    size_t skipped = MIN(size, reading->skip);
    size_t room = reading->most - reading->bytes->len;

    reading->skip -= skipped;
    g_byte_array_append(reading->bytes, (const uint8_t *)bytes + skipped,
                        (guint)MIN(size - skipped, room));
    reading->enough = size - skipped > room;
    return reading->enough ? error_set(err, ERROR_LIMIT, "the file is longer") : 0;
}

GBytes *files_client_read(struct client *client, const struct target *target, const char *path,
                          uint64_t size, uint64_t offset, size_t most, struct error *err)
{
    bool ranged = size > RANGE_FROM_BYTES;
    g_autofree char *url = client_path("/files?path=", path, "");
    g_autofree char *range =
        ranged ? g_strdup_printf("bytes=%lu-%lu", offset, offset + most) : NULL;
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    struct reading reading = { .bytes = bytes, .skip = ranged ? 0 : offset, .most = most };
    const struct call call = {
        .method = "GET",
        .path = url,
        .target = target,
        .headers = (const char *[]){ "Range", range, NULL },
        .receive = receive_part,
        .data = &reading,
    };

    if ((!ranged || offset < size) && client_call(client, &call, NULL, err) < 0 && !reading.enough)
        return NULL;
    return g_byte_array_free_to_bytes(TAKE(bytes));
}

json_t *files_client_write(struct client *client, const struct target *target, const char *path,
                           GBytes *content, struct error *err)
{
    g_autofree char *url = client_path("/files?path=", path, "");
    AUTO(closep)
    int body =
        file_anonymous("upload", g_bytes_get_data(content, NULL), g_bytes_get_size(content), err);
    const struct call call = { .method = "POST", .path = url, .upload = body, .target = target };
    AUTO_JSON *reply = NULL;

    if (body < 0 || client_call(client, &call, &reply, err) < 0)
        return NULL;
    if (!json_get_text(json_array_get(reply, 0), "path")) {
        error_set(err, ERROR_UNAVAILABLE, "the reply names no file");
        return NULL;
    }
    return json_incref(json_array_get(reply, 0));
}
