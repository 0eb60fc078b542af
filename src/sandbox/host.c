#include "sandbox/host.h"

#include "artifacts/gc.h"
#include "artifacts/library.h"
#include "base/embedded.h"
#include "base/log.h"
#include "base/parallel.h"
#include "daemon/evictor.h"
#include "jail/jail.h"
#include "sandbox/capacity.h"
#include "sandbox/credentials.h"
#include "sandbox/lifecycle.h"
#include "sandbox/pool.h"
#include "vm/boot.h"

#include <sys/eventfd.h>

enum { KEEPER_INTERVAL_MS = 1000 };

int host_parallelism(void)
{
    return 2 * (int)g_get_num_processors();
}

int host_restore(struct host *host, struct vm *vm, const char *folder, const struct spec *spec,
                 struct capture *from, struct error *err)
{
    AUTO(closep) int image = boot_open_image(host->store, spec, err);
    AUTO(closep) int dir = image < 0 ? -1 : dir_ensure(host->home->sandboxes, folder, err);
    const struct vm_site site = {
        .dir = dir, .image = image, .alarm = host->alarm, .outlive = true
    };

    return dir < 0 ? -1 : vm_restore(vm, from, &site, NULL, err);
}

static void *keep(void *data)
{
    struct host *host = data;
    struct error ignored;
    eventfd_t count;

    for (int64_t idle_ms = KEEPER_INTERVAL_MS; !host->closing;) {
        if (wait_fd(wait_for_ms(idle_ms), host->alarm, POLLIN, &ignored) == 0)
            eventfd_read(host->alarm, &count);

        g_autoptr(GPtrArray) sandboxes = sandbox_table_list(host->sandboxes);
        bool frozen = host->custodian && host->custodian->check(host->custodian, &ignored) < 0;
        for (guint i = 0; i < sandboxes->len && !host->closing && !frozen; i++)
            lifecycle_check_expiry(host, sandboxes->pdata[i]);
        memory_cache_trim(host->memory_cache);
        if (host->has_garbage && !host->closing)
            gc_collect_soon(host);
        idle_ms = KEEPER_INTERVAL_MS;
        for (guint i = 0; i < sandboxes->len; i++) {
            int64_t left_ms = sandbox_end_ms(sandboxes->pdata[i]) - clock_wall_ms();

            idle_ms = left_ms > 0 ? MIN(idle_ms, left_ms) : idle_ms;
        }
    }
    return NULL;
}

static int compare_age(const void *a, const void *b)
{
    const struct sandbox *first = *(struct sandbox *const *)a;
    const struct sandbox *second = *(struct sandbox *const *)b;

    if (first->created_ms != second->created_ms)
        return first->created_ms < second->created_ms ? -1 : 1;
    return (int)(first->index - second->index);
}

static int load_sandboxes(struct host *host, struct error *err)
{
    AUTO_JSON *rows = catalog_list(host->catalog, CATALOG_SANDBOXES, err);
    g_autoptr(GPtrArray) sandboxes = sandbox_array_new();
    const json_t *row;
    size_t i;

    if (!rows)
        return -1;
    json_array_foreach (rows, i, row) {
        struct sandbox *sandbox = sandbox_from_row(row, host->config.network, err);
        if (!sandbox)
            return error_wrap(err, "sandbox %s", json_get_text(row, "id"));
        g_ptr_array_add(sandboxes, sandbox);
    }
    g_ptr_array_sort(sandboxes, compare_age);
    return sandbox_table_add(host->sandboxes, (struct sandbox **)sandboxes->pdata,
                             (int)sandboxes->len, NULL, err);
}

/* A folder without a row belongs to a start or a removal that a daemon did not live to finish. */
static int reap_orphans(struct host *host, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(host->home->sandboxes, err);

    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        AUTO(sandbox_unrefp) struct sandbox *owner = sandbox_table_find(host->sandboxes, name, err);
        AUTO(closep) int dir = owner ? -1 : dir_open(host->home->sandboxes, name, err);

        if (dir < 0)
            continue;
        log_info("clearing away the unfinished sandbox %s", name);
        vmm_reap(dir);
        if (dir_remove(host->home->sandboxes, name, err) < 0)
            return -1;
    }
    return names ? 0 : -1;
}

struct adoption {
    struct host *host;
    GPtrArray *sandboxes;
};

static void adopt_one(int index, void *data)
{
    const struct adoption *adoption = data;

    lifecycle_adopt(adoption->host, adoption->sandboxes->pdata[index]);
}

static int open_parts(struct host *host, const char *home_path, struct error *err)
{
    host->home = home_claim(home_path, err);
    if (!host->home || config_load(host->home->dir, &host->config, err) < 0)
        return -1;
    log_as_json(host->config.log_json);
    jail_configure(host->config.jail_enabled ? UINT32_MAX : 0);
    host->catalog = catalog_open(host->home->dir, err);
    if (!host->catalog)
        return -1;
    host->store = store_open(host->home, &host->config, err);
    if (!host->store)
        return -1;
    host->credentials = credentials_new(&host->config, host->catalog, host->home->dir);
    host->memory_cache = memory_cache_new(host->store);
    capacity_attach(host);
    host->agent_digest =
        digest_of(embedded_guest, (uintptr_t)embedded_guest_end - (uintptr_t)embedded_guest);
    host->alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return host->alarm < 0 ? error_sys(err, errno, "create an eventfd") : 0;
}

int host_start(struct host *host, struct error *err)
{
    if (load_sandboxes(host, err) < 0 || reap_orphans(host, err) < 0)
        return -1;

    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(host->sandboxes);
    struct adoption adoption = { .host = host, .sandboxes = sandboxes };
    parallel_for((int)sandboxes->len, host_parallelism(), adopt_one, &adoption);
    if (credentials_start(host->credentials, host->sandboxes, err) < 0)
        return -1;
    host->has_garbage = true; /* the last daemon may have died in the middle of anything */
    host->pool = pool_new(host);
    host->evictor = evictor_start(host);
    host->reaper = g_thread_new("keeper", keep, host);
    return 0;
}

struct host *host_open(const char *home_path, struct error *err)
{
    AUTO(host_closep) struct host *host = g_new0(struct host, 1);

    host->events = events_new();
    g_mutex_init(&host->library_lock);
    g_mutex_init(&host->names_lock);
    for (size_t i = 0; i < COUNT_OF(host->boot_locks); i++)
        g_mutex_init(&host->boot_locks[i]);
    host->sandboxes = sandbox_table_new();
    host->alarm = -1;
    return open_parts(host, home_path, err) < 0 ? NULL : TAKE(host);
}

void host_stop(struct host *host)
{
    host->closing = true;
    if (host->reaper) {
        eventfd_write(host->alarm, 1);
        g_thread_join(TAKE(host->reaper));
    }
    g_clear_pointer(&host->evictor, evictor_stop);
    if (host->pool)
        pool_free(atomic_exchange(&host->pool, NULL));
}

void host_close(struct host *host)
{
    host_stop(host);
    g_clear_pointer(&host->credentials, credentials_free);
    sandbox_table_free(host->sandboxes);
    g_clear_pointer(&host->memory_cache, memory_cache_free);
    g_clear_pointer(&host->store, store_close);
    g_clear_pointer(&host->catalog, catalog_close);
    events_free(host->events);
    config_clear(&host->config);
    closep(&host->alarm);
    g_clear_pointer(&host->home, home_free);
    g_mutex_clear(&host->library_lock);
    g_mutex_clear(&host->names_lock);
    for (size_t i = 0; i < COUNT_OF(host->boot_locks); i++)
        g_mutex_clear(&host->boot_locks[i]);
    g_free(host);
}
