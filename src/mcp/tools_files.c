#include "mcp/tools_files.h"

#include "base/text.h"
#include "client/data_plane.h"
#include "mcp/edit.h"
#include "mcp/guest_script.h"

#include <sys/stat.h>

/* In base64 this is 4 MiB, which the APIs of common models accept. */
enum { IMAGE_MAX_BYTES = 3 * 1024 * 1024 };

/* `bytes` has one byte more than `most` if the file continues past that point. */
static json_t *file_result(GBytes *bytes, size_t most, int64_t offset, int64_t file_size)
{
    size_t size;
    const char *data = g_bytes_get_data(bytes, &size);
    size_t shown = size > most ? text_whole_characters(data, most) : size;
    bool is_text = shown == 0 || g_utf8_validate_len(data, shown, NULL);

    if (!is_text)
        shown = MIN(size, most / 4 * 3);
    return json_pack("{s:o, s:s, s:I, s:b, s:I}", "content",
                     is_text ? json_stringn(shown ? data : "", shown) : json_base64(data, shown),
                     "encoding", is_text ? "utf-8" : "base64", "size", (json_int_t)file_size,
                     "truncated", shown < size, "next_offset",
                     (json_int_t)offset + (json_int_t)shown);
}

/* Returns the type of an image that models can be shown, or NULL for any other file. */
static const char *image_type(GBytes *start)
{
    static const char *const types[][2] = {
        { "image/png", "^\\x89PNG\\r\\n\\x1a\\n" },
        { "image/jpeg", "^\\xff\\xd8\\xff" },
        { "image/gif", "^GIF8[79]a" },
        { "image/webp", "^RIFF....WEBP" },
    };
    size_t size;
    const char *data = g_bytes_get_data(start, &size);

    for (size_t i = 0; size > 0 && i < COUNT_OF(types); i++) {
        g_autoptr(GRegex) magic = g_regex_new(types[i][1], G_REGEX_RAW | G_REGEX_DOTALL, 0, NULL);

        if (g_regex_match_full(magic, data, (gssize)size, 0, 0, NULL, NULL))
            return types[i][0];
    }
    return NULL;
}

/* Shows the model the whole image, or why it cannot, and never the base64 in the structured result.
 */
static int show_image(struct invocation *invocation, const struct target *target, const char *path,
                      int64_t size, const char *type, struct error *err)
{
    g_autoptr(GBytes) image = size > IMAGE_MAX_BYTES
                                  ? NULL
                                  : client_file_read(invocation->client, target, path,
                                                     (uint64_t)size, 0, IMAGE_MAX_BYTES + 1, err);

    if (!image && size <= IMAGE_MAX_BYTES)
        return -1;
    if (image && g_bytes_get_size(image) <= IMAGE_MAX_BYTES)
        invocation->content =
            json_pack("[{s:s, s:s, s:o}]", "type", "image", "mimeType", type, "data",
                      json_base64(g_bytes_get_data(image, NULL), g_bytes_get_size(image)));
    else
        invocation->content = json_pack(
            "[{s:s, s:o}]", "type", "text", "text",
            json_sprintf("This %s has %ld bytes, and the limit for an image is %d. Save a smaller "
                         "copy, and read that.",
                         type, size, IMAGE_MAX_BYTES));
    return 0;
}

/* Returns the entry of the regular file that `path` is or links to. */
static json_t *stat_regular(struct client *client, const struct target *target, const char *path,
                            struct error *err)
{
    AUTO_JSON *entry = client_file_stat(client, target, path, err);

    if (json_get_flag(entry, "isSymlink")) {
        AUTO_JSON *link = entry;

        entry = client_file_stat(client, target, json_get_text(link, "symlinkTarget"), err);
    }
    if (entry && !S_ISREG(json_get_int(json_object_get(entry, "ramet"), "mode"))) {
        error_set(err, ERROR_INVALID, "%s is not a regular file; look at it with sandbox_exec",
                  path);
        return NULL;
    }
    return TAKE(entry);
}

json_t *tool_file_read(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);
    g_autofree char *path = invocation_path(invocation, "path");
    AUTO_JSON *entry =
        sandbox ? stat_regular(invocation->client, &sandbox->target, path, err) : NULL;
    int64_t offset = json_get_int(invocation->arguments, "offset");
    size_t most = invocation->settings->max_output_bytes;

    if (!entry)
        return NULL;

    int64_t size = json_get_int(entry, "size");
    g_autoptr(GBytes) bytes = client_file_read(invocation->client, &sandbox->target, path,
                                               (uint64_t)size, (uint64_t)offset, most + 1, err);
    if (!bytes)
        return NULL;

    AUTO_JSON *result = file_result(bytes, most, offset, size);
    bool may_be_image = offset == 0 && strcmp(json_get_text(result, "encoding"), "base64") == 0;
    const char *type = may_be_image ? image_type(bytes) : NULL;
    if (type && show_image(invocation, &sandbox->target, path, size, type, err) < 0)
        return NULL;
    return TAKE(result);
}

json_t *tool_file_write(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);
    const char *text = json_get_text(invocation->arguments, "content");
    g_autoptr(GBytes) content =
        strcmp(json_get_text(invocation->arguments, "encoding"), "base64") == 0
            ? text_decode_base64(text)
            : g_bytes_new_static(text, strlen(text));

    if (!content)
        error_set(err, ERROR_INVALID, "content is not base64");
    if (!sandbox || !content)
        return NULL;

    g_autofree char *path = invocation_path(invocation, "path");
    AUTO_JSON *written =
        client_file_write(invocation->client, &sandbox->target, path, content, err);
    return written ? json_pack("{s:O, s:I}", "path", json_object_get(written, "path"), "size",
                               (json_int_t)g_bytes_get_size(content))
                   : NULL;
}

static bool same_member(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* A write gives a file to the sandbox's user, which would break a file such as /etc/sudoers. */
static int write_keeping_owner(struct client *client, const struct target *target,
                               const json_t *before, GBytes *content, struct error *err)
{
    const char *path = json_get_text(before, "path");
    AUTO_JSON *written = client_file_write(client, target, path, content, err);
    AUTO_JSON *after = written ? client_file_stat(client, target, path, err) : NULL;

    if (!after)
        return -1;
    if (same_member(before, after, "owner") && same_member(before, after, "group"))
        return 0;

    unsigned mode = (unsigned)json_get_int(json_object_get(before, "ramet"), "mode") & ALLPERMS;
    AUTO_JSON *arguments = json_pack("[s, s, s, o]", path, json_get_text(before, "owner"),
                                     json_get_text(before, "group"), json_sprintf("%o", mode));
    const struct guest_script script = {
        .text = "chown -- \"$2:$3\" \"$1\" && chmod -- \"$4\" \"$1\"",
        .arguments = arguments,
        .as_root = true,
    };
    return guest_script_run(client, target, &script, err) < 0
               ? error_wrap(err, "%s was changed, but did not get its owner back", path)
               : 0;
}

static GBytes *read_to_edit(struct client *client, const struct target *target, const json_t *entry,
                            struct error *err)
{
    uint64_t size = (uint64_t)json_get_int(entry, "size");
    g_autoptr(GBytes) bytes = client_file_read(client, target, json_get_text(entry, "path"), size,
                                               0, EDIT_MAX_BYTES + 1, err);

    if (bytes && g_bytes_get_size(bytes) > EDIT_MAX_BYTES) {
        error_set(err, ERROR_LIMIT, "it is over the limit of 16M; change it with sandbox_exec");
        return NULL;
    }
    return TAKE(bytes);
}

/* Models send several edits of one file at once. The lock keeps one from undoing another. */
json_t *tool_file_edit(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unlockp)
    struct mcp_sandbox *sandbox = invocation_lock_sandbox(invocation, err);
    g_autofree char *path = invocation_path(invocation, "path");
    AUTO_JSON *entry =
        sandbox ? stat_regular(invocation->client, &sandbox->target, path, err) : NULL;
    const struct edit edit = { .old_text = json_get_text(invocation->arguments, "old_text"),
                               .new_text = json_get_text(invocation->arguments, "new_text"),
                               .replace_all = json_get_flag(invocation->arguments, "replace_all") };
    size_t count = 0;

    if (!entry)
        return NULL;

    g_autoptr(GBytes) before = read_to_edit(invocation->client, &sandbox->target, entry, err);
    g_autoptr(GBytes) after = before ? edit_apply(&edit, before, &count, err) : NULL;
    if (!after) {
        error_wrap(err, "%s was not changed", path);
        return NULL;
    }
    if (write_keeping_owner(invocation->client, &sandbox->target, entry, after, err) < 0)
        return NULL;
    return json_pack("{s:O, s:I, s:I}", "path", json_object_get(entry, "path"), "size",
                     (json_int_t)g_bytes_get_size(after), "replacements", (json_int_t)count);
}
