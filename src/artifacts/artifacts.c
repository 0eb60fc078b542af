#include "artifacts/artifacts.h"

#include "base/embedded.h"
#include "history/history.h"
#include "store/recover.h"

#include <fcntl.h>

struct artifacts *artifacts_open(const struct home *home, const struct config *config,
                                 struct error *err)
{
    AUTO(artifacts_closep) struct artifacts *artifacts = g_new0(struct artifacts, 1);

    artifacts->home = home;
    artifacts->config = config;
    artifacts->agent_digest =
        digest_of(embedded_guest, (uintptr_t)embedded_guest_end - (uintptr_t)embedded_guest);
    g_mutex_init(&artifacts->files_lock);
    g_mutex_init(&artifacts->names_lock);
    g_mutex_init(&artifacts->collecting);
    g_mutex_init(&artifacts->collector.lock);
    g_cond_init(&artifacts->collector.changed);
    for (size_t i = 0; i < COUNT_OF(artifacts->boot_locks); i++)
        g_mutex_init(&artifacts->boot_locks[i]);

    artifacts->catalog = catalog_open(home->dir, err);
    artifacts->store = artifacts->catalog ? store_open(home, config, err) : NULL;
    if (!artifacts->store || recover_store(artifacts->store, err) < 0)
        return NULL;
    artifacts->history = history_open(home->dir, &config->history, err);
    if (!artifacts->history)
        return NULL;
    artifacts->events = events_new(artifacts->history);
    artifacts->memory_cache = memory_cache_new(artifacts->store);
    return TAKE(artifacts);
}

void artifacts_close(struct artifacts *artifacts)
{
    g_clear_pointer(&artifacts->memory_cache, memory_cache_free);
    g_clear_pointer(&artifacts->store, store_close);
    g_clear_pointer(&artifacts->catalog, catalog_close);
    g_clear_pointer(&artifacts->events, events_free);
    g_clear_pointer(&artifacts->history, history_close);
    g_mutex_clear(&artifacts->files_lock);
    g_mutex_clear(&artifacts->names_lock);
    g_mutex_clear(&artifacts->keys_lock);
    g_mutex_clear(&artifacts->collecting);
    g_cond_clear(&artifacts->collector.changed);
    g_mutex_clear(&artifacts->collector.lock);
    for (size_t i = 0; i < COUNT_OF(artifacts->boot_locks); i++)
        g_mutex_clear(&artifacts->boot_locks[i]);
    for (size_t i = 0; i < COUNT_OF(artifacts->volume_locks); i++)
        g_mutex_clear(&artifacts->volume_locks[i]);
    g_free(artifacts);
}

json_t *artifacts_find(struct artifacts *artifacts, enum catalog_table table, const char *name,
                       struct error *err)
{
    AUTO_JSON *row = catalog_get(artifacts->catalog, table, name, err);
    int dir = table == CATALOG_KERNELS ? artifacts->home->kernels : artifacts->home->images;

    /* A node of a cluster fetches the files when it needs them. */
    if (row && !artifacts->store->remote &&
        faccessat(dir, json_get_text(row, "digest"), F_OK, 0) < 0) {
        error_set(err, ERROR_NOT_FOUND, "the files of '%s' are missing from RAMET_HOME",
                  json_get_text(row, "name"));
        return NULL;
    }
    return TAKE(row);
}

static void use_clear(void *data)
{
    struct artifact_use *use = data;

    g_free(use->sandbox);
    g_free(use->tenant);
    spec_clear(&use->spec);
}

GArray *artifacts_list_uses(struct artifacts *artifacts)
{
    GArray *uses = g_array_new(FALSE, FALSE, sizeof(struct artifact_use));

    g_array_set_clear_func(uses, use_clear);
    if (artifacts->users.list)
        artifacts->users.list(artifacts->users.data, uses);
    return uses;
}

void artifacts_announce_removal(struct artifacts *artifacts, enum catalog_table table,
                                const char *name)
{
    if (artifacts->users.forget)
        artifacts->users.forget(artifacts->users.data, table, name);
}
