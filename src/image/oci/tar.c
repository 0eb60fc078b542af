#include "image/oci/tar.h"

#include "base/scope.h"

#include <glib.h>

char *tar_clean_path(const char *path)
{
    g_autoptr(GString) clean = g_string_new(NULL);

    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        if (length == 2 && strncmp(path, "..", 2) == 0) {
            const char *slash = strrchr(clean->str, '/');

            if (clean->len == 0)
                return NULL;
            g_string_truncate(clean, slash ? (size_t)(slash - clean->str) : 0);
        } else if (length != 1 || *path != '.') {
            g_string_append_len(g_string_append(clean, clean->len ? "/" : ""), path,
                                (gssize)length);
        }
    }
    return g_string_free(TAKE(clean), FALSE);
}
