#include "store/sqlite_file.h"

#include "base/io.h"

#include <glib.h>
#include <stdbool.h>

#define VFS_NAME "ramet"

/* SQLite would resolve /proc/self/fd/N to the real path, which it limits to 512 bytes. */
static int keep_path(sqlite3_vfs *vfs, const char *path, int size, char *out)
{
    (void)vfs;
    g_strlcpy(out, path, (gsize)size);
    return SQLITE_OK;
}

static void *register_vfs(void *unused G_GNUC_UNUSED)
{
    static sqlite3_vfs vfs;

    vfs = *sqlite3_vfs_find(NULL);
    vfs.zName = VFS_NAME;
    vfs.xFullPathname = keep_path;
    sqlite3_vfs_register(&vfs, false);
    return NULL;
}

int sqlite_file_open(int dir, const char *name, int flags, sqlite3 **db)
{
    static GOnce registered = G_ONCE_INIT;

    g_once(&registered, register_vfs, NULL);
    return sqlite3_open_v2(io_fd_path(dir, name).text, db,
                           SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | flags, VFS_NAME);
}
