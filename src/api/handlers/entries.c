#include "api/handlers/entries.h"

#include <sys/stat.h>

#define LATEST_S INT64_C(253402300799) /* the end of the year 9999 */

/* As Go prints a mode, since that is what E2B sends. */
static json_t *permissions_of(uint32_t mode)
{
    static const char bits[] = "rwxrwxrwx";
    const char *type = S_ISDIR(mode)    ? "d"
                       : S_ISLNK(mode)  ? "L"
                       : S_ISFIFO(mode) ? "p"
                       : S_ISSOCK(mode) ? "S"
                       : S_ISCHR(mode)  ? "Dc"
                       : S_ISBLK(mode)  ? "D"
                                        : "-";
    char text[sizeof(bits)] = "---------";

    for (size_t i = 0; i < strlen(bits); i++)
        if (mode & (S_IRUSR >> i))
            text[i] = bits[i];
    return json_sprintf("%s%s", type, text);
}

static json_t *time_of(int64_t seconds, uint32_t nanoseconds)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(CLAMP(seconds, 0, LATEST_S));
    g_autofree char *whole = g_date_time_format(time, "%Y-%m-%dT%H:%M:%S");

    return json_sprintf("%s.%09uZ", whole, nanoseconds % 1000000000);
}

static json_t *metadata_of(struct reader *fields)
{
    json_t *metadata = NULL;

    while (fields->size > 0 && !fields->bad) {
        g_autofree char *key = g_utf8_make_valid(get_text(fields), -1);

        metadata = metadata ? metadata : json_object();
        json_object_set_new(metadata, key, json_text(get_text(fields)));
    }
    return metadata;
}

json_t *entries_parse(struct reader *fields, bool extended, struct error *err)
{
    const char *path = get_text(fields);
    uint32_t own_mode = get_u32(fields);
    uint32_t target_mode = get_u32(fields);
    json_int_t size = (json_int_t)(get_u64(fields) & INT64_MAX);
    const char *owner = get_text(fields);
    const char *group = get_text(fields);
    int64_t seconds = (int64_t)get_u64(fields);
    uint32_t nanoseconds = get_u32(fields);
    uint64_t inode = get_u64(fields);
    uint64_t changed = get_u64(fields);
    const char *link = get_text(fields);
    const char *resolved = get_text(fields);

    uint32_t mode = target_mode ? target_mode : own_mode;
    const char *type = S_ISDIR(mode)   ? "FILE_TYPE_DIRECTORY"
                       : S_ISLNK(mode) ? "FILE_TYPE_SYMLINK"
                                       : "FILE_TYPE_FILE";
    g_autofree char *name = g_path_get_basename(path);
    AUTO_JSON *entry = json_pack(
        "{s:o, s:s, s:o, s:I, s:i, s:o, s:o, s:o, s:o, s:o*}", "name", json_text(name), "type",
        type, "path", json_text(path), "size", size, "mode", mode & 0777, "permissions",
        permissions_of(own_mode), "owner", json_text(owner), "group", json_text(group),
        "modifiedTime", time_of(seconds, nanoseconds), "metadata", metadata_of(fields));
    if (S_ISLNK(own_mode))
        json_object_update_new(entry, json_pack("{s:b, s:o}", "isSymlink", true, "symlinkTarget",
                                                json_text(resolved)));
    if (extended)
        json_object_set_new(
            entry, "ramet",
            json_pack("{s:i, s:o, s:o, s:b}", "mode", own_mode & 0xffff, "link", json_text(link),
                      "stamp", json_sprintf("%lx-%lx", inode, changed), "utf8",
                      g_utf8_validate(path, -1, NULL) && g_utf8_validate(link, -1, NULL)));
    return reader_check(fields, err) < 0 ? NULL : TAKE(entry);
}

int entries_collect(struct helper *helper, bool extended, void (*adjust)(json_t *entry),
                    GString *out, struct error *err)
{
    const struct wait wait = wait_until_hangup(helper->request->socket);
    struct frame frame;
    int count = 0;
    int found;

    for (; (found = helper_next_frame(helper, wait, &frame, err)) > 0; count++) {
        struct reader fields = { .data = frame.data, .size = frame.size };
        AUTO_JSON *entry = entries_parse(&fields, extended, err);

        if (!entry)
            return -1;
        if (adjust)
            adjust(entry);

        g_autofree char *text = json_encode(entry, 0);
        g_string_append(g_string_append(out, count ? "," : ""), text);
        if (out->len > ENTRIES_MAX_BYTES)
            return error_set(err, ERROR_LIMIT,
                             "the list is over the limit of %d bytes; ask for less of it "
                             "at once",
                             ENTRIES_MAX_BYTES);
    }
    return found < 0 ? -1 : count;
}
