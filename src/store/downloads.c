#include "store/downloads.h"

#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { UPLOAD_HEAD_START_S = 24 * 3600 };

struct file {
    const char *name;
    struct timespec used;
    uint64_t bytes;
};

static int newest_first(const void *a, const void *b)
{
    const struct timespec *first = &((const struct file *)a)->used;
    const struct timespec *second = &((const struct file *)b)->used;

    if (first->tv_sec != second->tv_sec)
        return first->tv_sec > second->tv_sec ? -1 : 1;
    return (int)(second->tv_nsec - first->tv_nsec);
}

char *downloads_name(const char *key, const char *owner)
{
    return owner ? g_strdup_printf("%s@%.32s", key, digest_of(owner, strlen(owner)).hex)
                 : g_strdup(key);
}

uint64_t downloads_trim(struct store *store, uint64_t most_bytes, bool dry_run)
{
    int dir = store->home->downloads;
    struct error ignored;
    g_autoptr(GPtrArray) names = dir_list(dir, &ignored);
    g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(struct file));
    uint64_t total = 0;
    uint64_t freed = 0;
    struct stat status;

    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];

        if (fstatat(dir, name, &status, 0) < 0)
            continue;
        if (g_str_has_prefix(name, DOWNLOADS_UPLOAD_PREFIX))
            status.st_mtim.tv_sec += UPLOAD_HEAD_START_S;
        g_array_append_val(files,
                           ((struct file){ name, status.st_mtim, (uint64_t)status.st_size }));
    }
    g_array_sort(files, newest_first);
    for (guint i = 0; i < files->len; i++) {
        const struct file *file = &g_array_index(files, struct file, i);

        total += file->bytes;
        if (total > most_bytes && (dry_run || unlinkat(dir, file->name, 0) == 0))
            freed += file->bytes;
    }
    return freed;
}

void downloads_keep(struct store *store, int dir)
{
    struct error ignored;
    g_autoptr(GPtrArray) names = dir_list(dir, &ignored);

    for (guint i = 0; names && i < names->len; i++)
        renameat(dir, names->pdata[i], store->home->downloads, names->pdata[i]);
    downloads_trim(store, (uint64_t)store->config->download_cache_bytes, false);
}
