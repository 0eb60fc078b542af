#include "base/tool_output.h"

#include "base/file.h"
#include "base/lock.h"
#include "base/process.h"
#include "base/scope.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { TIMEOUT_MS = 30000, MAX_LINES = 1000 };

static void keep_line(void *data, const char *line)
{
    GPtrArray *lines = data;

    if (lines->len < MAX_LINES)
        g_ptr_array_add(lines, g_strdup(line));
}

/* The key covers the loader's cache, which an upgrade of any library rewrites. */
static char *key_for(const char *const *argv, const char *subject)
{
    g_autofree char *words = g_strjoinv("\n", (char **)argv);
    struct stat libraries = { 0 };
    struct stat file = { 0 };

    stat(subject, &file);
    stat("/etc/ld.so.cache", &libraries);
    return g_strdup_printf("%s\n%lu %ld.%ld %ld", words, file.st_ino, file.st_ctim.tv_sec,
                           file.st_ctim.tv_nsec, libraries.st_ctim.tv_sec);
}

char **tool_output(const char *const *argv, const char *subject, struct error *err)
{
    static GMutex lock;
    static GHashTable *known;
    g_autofree char *key = key_for(argv, subject);

    LOCKED(&lock);
    if (!known)
        known = g_hash_table_new(g_str_hash, g_str_equal);
    char **found = g_hash_table_lookup(known, key);
    if (found)
        return g_strdupv(found);

    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    const struct progress collect = { .report = keep_line, .data = lines, .hangup_fd = -1 };
    AUTO(closep) int root = dir_open(AT_FDCWD, "/", err);
    if (root < 0 || process_run(argv, root, -1, TIMEOUT_MS, &collect, err) < 0)
        return NULL;
    g_ptr_array_add(lines, NULL);
    g_hash_table_insert(known, TAKE(key), g_strdupv((char **)lines->pdata));
    return g_strdupv((char **)lines->pdata);
}
