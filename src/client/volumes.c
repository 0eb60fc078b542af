#include "client/volumes.h"

#include "base/digest.h"
#include "client/folder_pack.h"
#include "proto/folder.h"
#include "proto/frame.h"

#include <fcntl.h>

enum { MAX_TRIES = 3, LISTING_MAX_BYTES = 1024 * 1024 * 1024 };

/* libarchive and the HTTP client each run their own loop, so a thread packs into a pipe. */
struct packing {
    struct folder_pack pack;
    int out;
    int result;
    struct error failure;
};

static void *run_pack(void *data)
{
    struct packing *packing = data;

    packing->result = folder_pack(&packing->pack, packing->out, &packing->failure);
    closep(&packing->out);
    return NULL;
}

static json_t *send_folder(struct client *client, const char *route, struct folder_pack pack,
                           struct error *err)
{
    AUTO(closep) int folder = pack.folder = open(pack.label, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_JSON *reply = NULL;
    int ends[2];

    if (folder < 0 || pipe2(ends, O_CLOEXEC) < 0) {
        error_sys(err, errno, "open the folder %s", pack.label);
        error_as(err, ERROR_INVALID);
        return NULL;
    }

    struct packing packing = { .pack = pack, .out = ends[1] };
    GThread *thread = g_thread_new("pack", run_pack, &packing);
    int sent = client_call(client, &(struct call){ "PUT", route, .upload = ends[0] }, &reply, err);
    close(ends[0]);
    g_thread_join(thread);
    if (packing.result < 0 && (sent == 0 || packing.failure.kind != ERROR_UNAVAILABLE))
        *err = packing.failure;
    return sent < 0 || packing.result < 0 ? NULL : TAKE(reply);
}

json_t *client_volume_upload(struct client *client, const char *name, uint64_t size_bytes,
                             const char *path, struct error *err)
{
    g_autofree char *query = g_strdup_printf("?size_bytes=%lu", size_bytes);
    g_autofree char *route = client_path("/ramet/v1/volumes/", name, query);
    g_autoptr(GHashTable) nothing = g_hash_table_new(g_str_hash, g_str_equal);

    return send_folder(
        client, route,
        (struct folder_pack){ .label = path, .owner = VOLUME_OWNER, .known = nothing }, err);
}

static int append(void *listing, const void *bytes, size_t size, struct error *err)
{
    if (size > LISTING_MAX_BYTES - ((GByteArray *)listing)->len)
        return error_set(err, ERROR_LIMIT, "the daemon's listing is too long");
    g_byte_array_append(listing, bytes, (guint)size);
    return 0;
}

static json_t *update_once(struct client *client, const char *path, const char *key,
                           struct error *err)
{
    g_autofree char *route = g_strconcat("/ramet/v1/folders/", key, NULL);
    g_autoptr(GByteArray) listing = g_byte_array_new();
    g_autoptr(GHashTable) known = g_hash_table_new(g_str_hash, g_str_equal);

    if (client_call(client, &(struct call){ "GET", route, .receive = append, .data = listing },
                    NULL, err) < 0)
        return NULL;

    struct reader fields = { .data = listing->data, .size = listing->len };
    g_autofree char *start = g_strconcat(route, "?base=", NULL);
    g_autofree char *update = client_path(start, get_text(&fields), "");
    while (fields.size > 0 && !fields.bad) {
        const char *entry = get_text(&fields);

        g_hash_table_insert(known, (void *)entry, GSIZE_TO_POINTER(get_u64(&fields)));
    }
    if (reader_check(&fields, err) < 0)
        return NULL;
    return send_folder(client, update, (struct folder_pack){ .label = path, .known = known }, err);
}

json_t *client_folder_update(struct client *client, const char *path, struct error *err)
{
    AUTO(freep) char *real = realpath(path, NULL);
    g_autofree char *place =
        g_strdup_printf("%s %u %s", g_get_host_name(), getuid(), real ? real : path);
    const struct digest key = digest_of(place, strlen(place));

    for (int tries = 1;; tries++) {
        AUTO_JSON *version = update_once(client, path, key.hex, err);

        if (version)
            return json_pack("{s:o, s:s, s:O?}", "folder", json_text(real ? real : path), "key",
                             key.hex, "digest", json_object_get(version, "digest"));
        if (err->kind != ERROR_CONFLICT || tries == MAX_TRIES)
            return NULL;
    }
}
