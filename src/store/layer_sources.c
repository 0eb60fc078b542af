#include "store/layer_sources.h"

#include "base/lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

/* Nothing reports a layer's removal, so the table keeps only the entries that were used last. */
enum { GENERATION_ENTRIES = 8192 };

struct layer_sources {
    struct timespec started;
    GMutex lock;
    GHashTable *recent; /* from a key to a digest's text */
    GHashTable *older;
};

static GHashTable *table_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

struct layer_sources *layer_sources_new(void)
{
    struct layer_sources *sources = g_new0(struct layer_sources, 1);

    clock_gettime(CLOCK_REALTIME_COARSE, &sources->started);
    g_mutex_init(&sources->lock);
    sources->recent = table_new();
    sources->older = table_new();
    return sources;
}

void layer_sources_free(struct layer_sources *sources)
{
    g_hash_table_unref(sources->recent);
    g_hash_table_unref(sources->older);
    g_mutex_clear(&sources->lock);
    g_free(sources);
}

static bool is_before(struct statx_timestamp time, struct timespec limit)
{
    return time.tv_sec < limit.tv_sec ||
           (time.tv_sec == limit.tv_sec && time.tv_nsec < limit.tv_nsec);
}

struct layer_source layer_sources_identify(const struct layer_sources *sources, int fd)
{
    const unsigned wanted = STATX_INO | STATX_SIZE | STATX_MTIME | STATX_BTIME;
    struct layer_source source = { 0 };
    struct timespec now;
    struct statx file;

    /* Files get their times from this clock, so a write within its present tick would not show. */
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (statx(fd, "", AT_EMPTY_PATH, wanted, &file) < 0 || (file.stx_mask & wanted) != wanted)
        return (struct layer_source){ .predates_daemon = true };
    source.predates_daemon = is_before(file.stx_btime, sources->started);
    if (is_before(file.stx_mtime, now) && is_before(file.stx_btime, now))
        g_snprintf(source.key, sizeof(source.key), "%x:%x %llx %llx %llx.%x %llx.%x",
                   file.stx_dev_major, file.stx_dev_minor, file.stx_ino, file.stx_size,
                   file.stx_btime.tv_sec, file.stx_btime.tv_nsec, file.stx_mtime.tv_sec,
                   file.stx_mtime.tv_nsec);
    return source;
}

bool layer_sources_find(struct layer_sources *sources, const struct layer_source *source,
                        struct digest *digest)
{
    LOCKED(&sources->lock);
    const char *found = g_hash_table_lookup(sources->recent, source->key);

    if (!found)
        found = g_hash_table_lookup(sources->older, source->key);
    if (found)
        g_strlcpy(digest->hex, found, sizeof(digest->hex));
    return found;
}

void layer_sources_add(struct layer_sources *sources, const struct layer_source *source,
                       const struct digest *digest)
{
    if (!source->key[0])
        return;

    LOCKED(&sources->lock);
    if (g_hash_table_size(sources->recent) >= GENERATION_ENTRIES) {
        g_hash_table_unref(sources->older);
        sources->older = sources->recent;
        sources->recent = table_new();
    }
    g_hash_table_insert(sources->recent, g_strdup(source->key), g_strdup(digest->hex));
}
