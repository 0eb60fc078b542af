/* The paths in a tar archive. */
#pragma once

/*
 * Returns `path` without "." and ".." parts and without slashes at either end, or NULL if `path`
 * climbs above its root. Free with g_free.
 */
char *tar_clean_path(const char *path);
