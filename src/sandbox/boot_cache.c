#include "sandbox/boot_cache.h"

#include "base/digest.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "image/embedded.h"
#include "sandbox/boot.h"
#include "sandbox/boot_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#define MAX_WASTE_BYTES (256 * MIB)

enum { FORMAT = 1, MAX_ON_DISK = 8, IDLE_MS = 10 * 60 * 1000 };

struct entry {
    GMutex busy; /* held while it is loaded or built */
    struct capture *capture;
    int users; /* under the cache's lock, as is used_ms */
    int64_t used_ms;
};

struct boot_cache {
    const struct home *home;
    struct digest agent;
    struct digest host_cpu;
    GMutex lock;
    GHashTable *entries; /* by key */
};

static void entry_free(void *data)
{
    struct entry *entry = data;

    g_clear_pointer(&entry->capture, capture_unref);
    g_mutex_clear(&entry->busy);
    g_free(entry);
}

/* A guest has seen this CPU's features under KVM, and calibrated its clock on it under TCG. */
static struct digest describe_host_cpu(void)
{
    static const char *const fields[] = { "\nmodel name", "\nflags" };
    g_autoptr(GString) facts = g_string_new(NULL);
    char text[8192];

    io_read_text(AT_FDCWD, "/proc/cpuinfo", text, sizeof(text));
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const char *line = strstr(text, fields[i]);
        if (line)
            g_string_append_len(facts, line, (gssize)strcspn(line + 1, "\n") + 1);
    }
    return digest_of(facts->str, facts->len);
}

struct boot_cache *boot_cache_new(const struct home *home)
{
    struct boot_cache *cache = g_new0(struct boot_cache, 1);

    cache->home = home;
    cache->agent = digest_of(embedded_agent, embedded_agent_size);
    cache->host_cpu = describe_host_cpu();
    cache->entries = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, entry_free);
    g_mutex_init(&cache->lock);
    return cache;
}

void boot_cache_free(struct boot_cache *cache)
{
    g_hash_table_unref(cache->entries);
    g_mutex_clear(&cache->lock);
    g_free(cache);
}

static int make_key(const struct boot_cache *cache, const struct profile *profile,
                    struct digest *key, struct error *err)
{
    const struct machine *machine = &profile->machine;
    g_autofree char *vmm = NULL;

    if (machine->ops->fingerprint(&vmm, err) < 0)
        return -1;

    g_autofree char *text = g_strdup_printf(
        "%d\n%s\n%s\n%d\n%s\n%s\n%s\n%s\n%d\n%lu\n%lu", FORMAT, vmm, accel_name(machine->accel),
        machine->hardware, cache->host_cpu.hex, cache->agent.hex, profile->kernel_digest,
        profile->image_digest, machine->cpus, machine->memory_bytes, profile->disk_bytes);
    *key = digest_of(text, strlen(text));
    return 0;
}

/* Removes the least recently loaded, but none that is in memory. Sandboxes hold their own links. */
static void prune_disk(struct boot_cache *cache)
{
    struct error ignored;

    LOCKED(&cache->lock);
    g_autoptr(GPtrArray) names = dir_list(cache->home->boot, &ignored);
    while (names && names->len > MAX_ON_DISK) {
        time_t oldest_time = G_MAXINT64;
        guint oldest = names->len;
        struct stat status;

        for (guint i = 0; i < names->len; i++) {
            if (!g_hash_table_contains(cache->entries, names->pdata[i]) &&
                fstatat(cache->home->boot, names->pdata[i], &status, 0) == 0 &&
                status.st_mtime < oldest_time) {
                oldest_time = status.st_mtime;
                oldest = i;
            }
        }
        if (oldest == names->len)
            return;
        dir_remove(cache->home->boot, names->pdata[oldest], &ignored);
        g_ptr_array_remove_index(names, oldest);
    }
}

static struct capture *load_or_build(struct boot_cache *cache, const struct profile *profile,
                                     const char *key, bool *booted, json_t *notes,
                                     struct error *err)
{
    const struct home *home = cache->home;
    AUTO(capture_unrefp) struct capture *capture = NULL;

    if (utimensat(home->boot, key, NULL, 0) == 0) {
        capture = boot_file_load(home->boot, key, &profile->machine, err);
        if (capture)
            return TAKE(capture);
        error_wrap(err, "the boot snapshot was damaged and has been built again");
        log_warn("%s", err->message);
        json_array_append_new(notes, json_text(err->message));
    }

    *booted = true;
    capture = boot_cold(home, profile, err);
    if (!capture)
        return NULL;
    if (boot_file_save(capture, err) < 0 ||
        scratch_commit(&capture->layers, home->boot, key, err) < 0) {
        error_wrap(err, "store the boot snapshot");
        return NULL;
    }
    log_info("built boot snapshot %.12s of %s", key, profile->from);
    prune_disk(cache);
    return TAKE(capture);
}

static struct entry *hold_entry(struct boot_cache *cache, const char *key)
{
    LOCKED(&cache->lock);
    struct entry *entry = g_hash_table_lookup(cache->entries, key);

    if (!entry) {
        entry = g_new0(struct entry, 1);
        g_mutex_init(&entry->busy);
        g_hash_table_insert(cache->entries, g_strdup(key), entry);
    }
    entry->users++;
    return entry;
}

struct capture *boot_cache_get(struct boot_cache *cache, const struct profile *profile,
                               bool *booted, json_t *notes, struct error *err)
{
    struct digest key;

    if (make_key(cache, profile, &key, err) < 0)
        return NULL;

    struct entry *entry = hold_entry(cache, key.hex);
    g_mutex_lock(&entry->busy);
    if (!entry->capture)
        entry->capture = load_or_build(cache, profile, key.hex, booted, notes, err);
    struct capture *capture = entry->capture ? capture_ref(entry->capture) : NULL;
    g_mutex_unlock(&entry->busy);

    LOCKED(&cache->lock);
    entry->users--;
    entry->used_ms = clock_monotonic_ms();
    return capture;
}

static gboolean is_stale(void *key, void *value, void *data)
{
    const struct entry *entry = value;

    (void)key;
    (void)data;
    return entry->users == 0 &&
           (!entry->capture || clock_monotonic_ms() - entry->used_ms > IDLE_MS ||
            memory_image_waste(entry->capture->memory) > MAX_WASTE_BYTES);
}

void boot_cache_trim(struct boot_cache *cache)
{
    LOCKED(&cache->lock);
    g_hash_table_foreach_remove(cache->entries, is_stale, NULL);
}
