/* The tools for files and the workspace. */
#include "base/text.h"
#include "client/files.h"
#include "mcp/tools.h"
#include "mcp/workspace/apply.h"
#include "mcp/workspace/diff.h"

#include <sys/stat.h>

/* `bytes` has one more than may be shown, if the file does. */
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
    AUTO(holding_unrefp) struct holding *holding = invocation_sandbox(invocation, err);
    int64_t offset = json_get_int(invocation->arguments, "offset");
    size_t most = invocation->settings->max_output_bytes;

    if (!holding)
        return NULL;

    g_autofree char *path =
        workspace_resolve(holding->baseline, json_get_text(invocation->arguments, "path"));
    AUTO_JSON *entry = files_client_stat(invocation->client, &holding->target, path, err);
    if (json_get_flag(entry, "isSymlink")) {
        AUTO_JSON *link = entry;

        entry = files_client_stat(invocation->client, &holding->target,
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
    g_autoptr(GBytes) bytes = files_client_read(invocation->client, &holding->target, path,
                                                (uint64_t)size, (uint64_t)offset, most + 1, err);
    return bytes ? file_result(bytes, most, offset, size) : NULL;
}

json_t *tool_file_write(struct invocation *invocation, struct error *err)
{
    AUTO(holding_unrefp) struct holding *holding = invocation_sandbox(invocation, err);
    const char *text = json_get_text(invocation->arguments, "content");
    g_autoptr(GBytes) content =
        strcmp(json_get_text(invocation->arguments, "encoding"), "base64") == 0
            ? text_decode_base64(text)
            : g_bytes_new_static(text, strlen(text));

    if (!content)
        error_set(err, ERROR_INVALID, "content is not base64");
    if (!holding || !content)
        return NULL;

    g_autofree char *path =
        workspace_resolve(holding->baseline, json_get_text(invocation->arguments, "path"));
    AUTO_JSON *written =
        files_client_write(invocation->client, &holding->target, path, content, err);
    return written ? json_pack("{s:O, s:I}", "path", json_object_get(written, "path"), "size",
                               (json_int_t)g_bytes_get_size(content))
                   : NULL;
}

static int find_changes(struct invocation *invocation, const struct holding *holding,
                        struct changes *out, struct error *err)
{
    if (!holding->baseline)
        return error_set(
            err, ERROR_UNSUPPORTED,
            "this server has no workspace; the user can start it with --workspace DIR");
    invocation_report(invocation, "looking for changes");
    return changes_find(invocation->holdings->project, holding->baseline, invocation->client,
                        &holding->target, json_object_get(invocation->arguments, "paths"), out,
                        err);
}

/* Takes `items`, and keeps those that fit in `most` bytes. */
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
    AUTO(holding_unrefp) struct holding *holding = invocation_sandbox(invocation, err);
    AUTO(changes_clear) struct changes changes = { 0 };
    size_t most = invocation->settings->max_output_bytes;
    bool truncated = false;

    if (!holding || find_changes(invocation, holding, &changes, err) < 0)
        return NULL;

    g_autofree char *diff = diff_render(&changes, most, &truncated, err);
    json_t *result = diff ? summarise(&changes, "changes", most, truncated) : NULL;
    json_object_set_new(result, "diff", json_text(diff));
    return result;
}

json_t *tool_workspace_apply(struct invocation *invocation, struct error *err)
{
    AUTO(holding_unrefp) struct holding *holding = invocation_sandbox(invocation, err);
    AUTO(changes_clear) struct changes changes = { 0 };

    if (!holding || find_changes(invocation, holding, &changes, err) < 0)
        return NULL;
    if (invocation->cancelled) {
        error_set(err, ERROR_CANCELLED, "it was cancelled");
        return NULL;
    }
    if (apply_changes(invocation->holdings->project, &changes, err) < 0)
        return NULL;

    AUTO(baseline_unrefp) struct baseline *moved_on = changes_onto(&changes, holding->baseline);
    holdings_put(invocation->holdings, holding_new(&holding->target, holding->anchor, moved_on),
                 true);
    return summarise(&changes, "applied", invocation->settings->max_output_bytes, false);
}
