#include "daemon/evictor.h"

#include "artifacts/gc.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/capacity.h"
#include "sandbox/states.h"

/* The next check comes before guests that grow at this rate could reach half of the floor. */
#define FASTEST_BYTES_PER_MS (4 * MIB)

enum {
    SHORTEST_INTERVAL_MS = 50,
    LONGEST_INTERVAL_MS = 1000,
    RECLAIM_INTERVAL_MS = 10 * 1000,
    EXIT_TIMEOUT_MS = 5000,
    /* No sandbox is evicted unless all together grew by more than floor / BLAMELESS_SHARE. */
    BLAMELESS_SHARE = 8,
};

struct evictor {
    struct supervisor *supervisor;
    GThread *thread;
    int64_t next_reclaim_ms[RESOURCE_COUNT];
    GMutex lock; /* for `changed` and `closing` */
    GCond changed;
    bool closing;
};

static uint64_t use_of(struct supervisor *supervisor, struct sandbox *sandbox,
                       enum resource resource)
{
    struct error ignored;

    if (resource == RESOURCE_MEMORY)
        return sandbox_private_bytes(sandbox);

    AUTO(closep)
    int dir = dir_open(supervisor->artifacts->home->sandboxes, sandbox->record.id, &ignored);
    return dir < 0 ? 0 : store_measure(dir, NULL);
}

struct growth {
    uint64_t total_bytes;
    uint64_t most_bytes;
    struct sandbox *fastest; /* borrowed from the list */
};

/* Measures each sandbox's growth since the host last had room, or since it was first measured. */
static struct growth measure_growth(struct supervisor *supervisor, const GPtrArray *sandboxes,
                                    enum resource resource, bool has_room)
{
    struct growth growth = { 0 };

    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        uint64_t *before = &sandbox->baseline_bytes[resource];
        uint64_t now = sandbox_has_vmm(sandbox) ? use_of(supervisor, sandbox, resource) : 0;

        if (has_room || !*before || now < *before)
            *before = now;
        growth.total_bytes += now - *before;
        if (now - *before > growth.most_bytes) {
            growth.most_bytes = now - *before;
            growth.fastest = sandbox;
        }
    }
    return growth;
}

/* A failed sandbox keeps its folder for the logs, but nothing can start from its disk. */
static void remove_disk(struct supervisor *supervisor, const struct sandbox *sandbox)
{
    struct error ignored;
    AUTO(closep)
    int dir = dir_open(supervisor->artifacts->home->sandboxes, sandbox->record.id, &ignored);
    g_autoptr(GPtrArray) names = dir < 0 ? NULL : dir_list(dir, &ignored);

    for (guint i = 0; names && i < names->len; i++)
        if (g_str_has_prefix(names->pdata[i], VMM_LAYER_PREFIX))
            unlinkat(dir, names->pdata[i], 0);
}

static void evict(struct supervisor *supervisor, const struct growth *growth, const char *shortage)
{
    struct sandbox *sandbox = growth->fastest;
    g_autofree char *grown = text_size(growth->most_bytes);
    struct error why;
    struct error ignored;

    error_set(&why, ERROR_LIMIT,
              "it was stopped to protect the host: %s; it had grown the most, by %s", shortage,
              grown);
    AUTO(closep) int pidfd = sandbox_kill_vmm(sandbox, why.message);
    if (pidfd < 0)
        return;
    remove_disk(supervisor, sandbox);
    /* Wait until the VMM's memory is free, or the next check would evict another sandbox. */
    wait_fd(wait_for_ms(EXIT_TIMEOUT_MS), pidfd, POLLIN, &ignored);
    if (g_mutex_trylock(&sandbox->busy)) {
        if (sandbox_state(sandbox) == SANDBOX_RUNNING)
            states_enter_failed(supervisor, sandbox, &why);
        g_mutex_unlock(&sandbox->busy);
    }
}

/* Checks one resource, and reclaims or evicts if it is short. Returns the ms to wait. */
static int64_t check_resource(struct evictor *evictor, enum resource resource)
{
    struct supervisor *supervisor = evictor->supervisor;
    struct reservations *reservations = supervisor->artifacts->store->reservations;
    uint64_t floor_bytes = reservations_floor(reservations, resource);

    if (!floor_bytes)
        return LONGEST_INTERVAL_MS;

    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    struct resource_stat level = reservations_measure(reservations, resource);
    bool has_room = level.available_bytes >= floor_bytes;
    struct growth growth = measure_growth(supervisor, sandboxes, resource, has_room);
    g_autofree char *shortage =
        has_room ? NULL : reservations_describe(reservations, resource, &level);

    if (!has_room && clock_monotonic_ms() >= evictor->next_reclaim_ms[resource]) {
        if (!evictor->next_reclaim_ms[resource])
            log_warn("only %s; dropping caches", shortage);
        if (resource == RESOURCE_MEMORY)
            capacity_reclaim(supervisor);
        else
            gc_reclaim(supervisor->artifacts);
        evictor->next_reclaim_ms[resource] = clock_monotonic_ms() + RECLAIM_INTERVAL_MS;
        return 0;
    }
    if (has_room)
        evictor->next_reclaim_ms[resource] = 0;
    if (level.available_bytes < floor_bytes / 2 &&
        growth.total_bytes > floor_bytes / BLAMELESS_SHARE)
        evict(supervisor, &growth, shortage);

    uint64_t margin = level.available_bytes - MIN(level.available_bytes, floor_bytes / 2);
    return (int64_t)CLAMP(margin / FASTEST_BYTES_PER_MS, SHORTEST_INTERVAL_MS, LONGEST_INTERVAL_MS);
}

static bool rest_until(struct evictor *evictor, int64_t wake_ms)
{
    LOCKED(&evictor->lock);
    if (!evictor->closing)
        g_cond_wait_until(&evictor->changed, &evictor->lock, wake_ms * 1000);
    return !evictor->closing;
}

static void *run(void *data)
{
    struct evictor *evictor = data;
    int64_t due_ms[RESOURCE_COUNT] = { 0 };

    do {
        for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
            int64_t now_ms = clock_monotonic_ms();

            if (now_ms >= due_ms[resource])
                due_ms[resource] = now_ms + check_resource(evictor, resource);
        }
    } while (rest_until(evictor, MIN(due_ms[RESOURCE_MEMORY], due_ms[RESOURCE_DISK])));
    return NULL;
}

struct evictor *evictor_start(struct supervisor *supervisor)
{
    struct evictor *evictor = g_new0(struct evictor, 1);

    evictor->supervisor = supervisor;
    g_mutex_init(&evictor->lock);
    g_cond_init(&evictor->changed);
    evictor->thread = g_thread_new("evictor", run, evictor);
    return evictor;
}

void evictor_stop(struct evictor *evictor)
{
    g_mutex_lock(&evictor->lock);
    evictor->closing = true;
    g_cond_signal(&evictor->changed);
    g_mutex_unlock(&evictor->lock);
    g_thread_join(evictor->thread);

    g_cond_clear(&evictor->changed);
    g_mutex_clear(&evictor->lock);
    g_free(evictor);
}
