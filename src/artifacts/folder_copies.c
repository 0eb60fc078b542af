#include "artifacts/folder_copies.h"

bool folder_copies_has_row(const json_t *row)
{
    return g_str_has_prefix(json_get_text(row, "name"), FOLDER_COPY_PREFIX);
}

static int latest_first(const void *a, const void *b)
{
    int64_t first = json_get_int(*(json_t *const *)a, "used_ms");
    int64_t second = json_get_int(*(json_t *const *)b, "used_ms");

    return (first < second) - (first > second);
}

/* A copy that has just been made stays, unless all are to go. */
void folder_copies_trim(struct artifacts *artifacts, uint64_t most_bytes)
{
    struct error ignored;
    AUTO_JSON *rows = catalog_list(artifacts->catalog, CATALOG_VOLUMES, &ignored);
    g_autoptr(GPtrArray) copies = g_ptr_array_new();
    uint64_t bytes = 0;
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        if (folder_copies_has_row(row))
            g_ptr_array_add(copies, row);
    g_ptr_array_sort(copies, latest_first);
    for (i = 0; i < copies->len; i++) {
        row = copies->pdata[i];
        bytes += (uint64_t)json_get_int(row, "size");
        if (bytes > most_bytes && (most_bytes == 0 || !folder_copies_is_recent(row)))
            catalog_delete(artifacts->catalog, CATALOG_VOLUMES, json_get_text(row, "name"), false,
                           &ignored);
    }
}

bool folder_copies_is_recent(const json_t *version)
{
    return clock_wall_ms() - json_get_int(version, "used_ms") < FOLDER_COPY_RECENT_MS;
}
