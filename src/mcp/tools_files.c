#include "mcp/tools_files.h"

#include "base/text.h"
#include "client/data_plane.h"
#include "mcp/workspace/apply.h"
#include "mcp/workspace/changes.h"

#include <sys/stat.h>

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

json_t *tool_file_read(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);
    int64_t offset = json_get_int(invocation->arguments, "offset");
    size_t most = invocation->settings->max_output_bytes;

    if (!sandbox)
        return NULL;

    g_autofree char *path =
        workspace_resolve(sandbox->baseline, json_get_text(invocation->arguments, "path"));
    AUTO_JSON *entry = client_file_stat(invocation->client, &sandbox->target, path, err);
    if (json_get_flag(entry, "isSymlink")) {
        AUTO_JSON *link = entry;

        entry = client_file_stat(invocation->client, &sandbox->target,
                                 json_get_text(link, "symlinkTarget"), err);
    }
    if (!entry)
        return NULL;
    if (!S_ISREG(json_get_int(json_object_get(entry, "ramet"), "mode"))) {
        error_set(err, ERROR_INVALID, "%s is not a regular file; look at it with sandbox_exec",
                  path);
        return NULL;
    }

    int64_t size = json_get_int(entry, "size");
    g_autoptr(GBytes) bytes = client_file_read(invocation->client, &sandbox->target, path,
                                               (uint64_t)size, (uint64_t)offset, most + 1, err);
    return bytes ? file_result(bytes, most, offset, size) : NULL;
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

    g_autofree char *path =
        workspace_resolve(sandbox->baseline, json_get_text(invocation->arguments, "path"));
    AUTO_JSON *written =
        client_file_write(invocation->client, &sandbox->target, path, content, err);
    return written ? json_pack("{s:O, s:I}", "path", json_object_get(written, "path"), "size",
                               (json_int_t)g_bytes_get_size(content))
                   : NULL;
}

static int find_changes(struct invocation *invocation, const struct mcp_sandbox *sandbox,
                        struct changes *out, struct error *err)
{
    if (!sandbox->baseline)
        return error_set(
            err, ERROR_UNSUPPORTED,
            "this server has no workspace; the user can start it with --workspace DIR");
    invocation_report(invocation, "looking for changes");
    return changes_find(invocation->session->project, sandbox->baseline, invocation->client,
                        &sandbox->target, json_object_get(invocation->arguments, "paths"), out,
                        err);
}

/* Takes ownership of `items`, and returns it cut to the items that fit in `most` bytes. */
static json_t *cap_list(json_t *items, size_t most, bool *truncated)
{
    size_t count = 0;

    for (size_t used = 0; count < json_array_size(items); count++)
        if ((used += json_dumpb(json_array_get(items, count), NULL, 0, JSON_COMPACT)) > most)
            break;
    *truncated = *truncated || count < json_array_size(items);
    while (json_array_size(items) > count)
        json_array_remove(items, json_array_size(items) - 1);
    return items;
}

static json_t *summarise(const struct changes *changes, const char *key, size_t most,
                         bool truncated)
{
    json_t *listed = cap_list(changes_describe(changes), most, &truncated);
    json_t *skipped = cap_list(json_copy(changes->skipped), most, &truncated);

    return json_pack("{s:o, s:o, s:b}", key, listed, "skipped", skipped, "truncated", truncated);
}

json_t *tool_workspace_diff(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);
    AUTO(changes_clear) struct changes changes = { 0 };
    size_t most = invocation->settings->max_output_bytes;
    bool truncated = false;

    if (!sandbox || find_changes(invocation, sandbox, &changes, err) < 0)
        return NULL;

    g_autofree char *diff = diff_render(&changes, most, &truncated, err);
    json_t *result = diff ? summarise(&changes, "changes", most, truncated) : NULL;
    json_object_set_new(result, "diff", json_text(diff));
    return result;
}

json_t *tool_workspace_apply(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);
    AUTO(changes_clear) struct changes changes = { 0 };

    if (!sandbox || find_changes(invocation, sandbox, &changes, err) < 0)
        return NULL;
    if (invocation->cancelled) {
        error_set(err, ERROR_CANCELLED, "it was cancelled");
        return NULL;
    }
    if (apply_changes(invocation->session->project, &changes, err) < 0)
        return NULL;

    AUTO(baseline_unrefp) struct baseline *moved_on = changes_onto(&changes, sandbox->baseline);
    mcp_session_put(invocation->session, mcp_sandbox_new(&sandbox->target, sandbox->conn, moved_on),
                    true);
    return summarise(&changes, "applied", invocation->settings->max_output_bytes, false);
}
