/* Opens an SQLite file in a folder whose path may have any length. */
#pragma once

#include <sqlite3.h>

/*
 * Opens or creates `name` in `dir`, with any further SQLITE_OPEN `flags`, and returns SQLite's
 * result. Close `*db` after a failure too.
 */
int sqlite_file_open(int dir, const char *name, int flags, sqlite3 **db);
