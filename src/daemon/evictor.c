#include "daemon/evictor.h"

#include "artifacts/gc.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/chores.h"
#include "daemon/eviction.h"
#include "sandbox/capacity.h"
#include "sandbox/folder.h"
#include "sandbox/suspend.h"

/* The next check comes before guests that grow at this rate could reach half of the floor. */
#define FASTEST_BYTES_PER_MS (4 * MIB)

enum {
    SHORTEST_INTERVAL_MS = 50,
    LONGEST_INTERVAL_MS = 1000,
    RECLAIM_INTERVAL_MS = 10 * 1000,
    WAITING_INTERVAL_MS = 100, /* while a sandbox waits for room */
    /* No sandbox is suspended unless all together grew by more than floor / BLAMELESS_SHARE. */
    BLAMELESS_SHARE = 8,
    /* While there is room, sandboxes are measured anew once floor / MOVED_SHARE came or went. */
    MOVED_SHARE = 4 * BLAMELESS_SHARE,
    MEASURE_INTERVAL_MS = 30 * 1000, /* and at least this often */
    /* Those that run on may together have grown by this share of what is still available. */
    TOLERATED_SHARE = 4,
};

static const enum suspend_cause cause_for[RESOURCE_COUNT] = {
    [RESOURCE_MEMORY] = SUSPEND_MEMORY,
    [RESOURCE_DISK] = SUSPEND_DISK,
};

struct evictor {
    struct supervisor *supervisor;
    GThread *thread;
    int64_t next_reclaim_ms[RESOURCE_COUNT];
    struct measured {
        uint64_t available_bytes;
        int64_t until_ms; /* 0 after a shortage */
    } measured[RESOURCE_COUNT];
    bool blamed[RESOURCE_COUNT]; /* the sandboxes have caused the present shortage */

    struct chores *evictions; /* one at a time, since each may free enough */
    struct chores *resumes;

    GMutex lock; /* for `changed` and `closing` */
    GCond changed;
    bool closing;
};

static uint64_t use_of(struct supervisor *supervisor, struct sandbox *sandbox,
                       enum resource resource)
{
    return resource == RESOURCE_MEMORY ? sandbox_private_bytes(sandbox)
                                       : folder_bytes(supervisor, sandbox);
}

struct growth {
    struct sandbox *sandbox; /* borrowed from the list */
    uint64_t bytes;
};

static int compare_growth(const void *a, const void *b)
{
    const struct growth *first = a;
    const struct growth *second = b;

    return (first->bytes < second->bytes) - (first->bytes > second->bytes);
}

/*
 * Lists each sandbox's growth since the host last had room, or since the sandbox was first measured
 * or last suspended. The largest comes first.
 */
static GArray *measure_growth(struct supervisor *supervisor, const GPtrArray *sandboxes,
                              enum resource resource)
{
    GArray *growths = g_array_new(FALSE, FALSE, sizeof(struct growth));

    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        uint64_t *before = &sandbox->baseline_bytes[resource];
        uint64_t now = sandbox_has_vmm(sandbox) ? use_of(supervisor, sandbox, resource) : 0;

        if (!*before || now < *before)
            *before = now;

        const struct growth growth = { sandbox, now - *before };
        g_array_append_val(growths, growth);
    }
    g_array_sort(growths, compare_growth);
    return growths;
}

/*
 * Measuring costs time for each sandbox, even an idle one. So while the host has room and its use
 * stands still, the last measurements are kept, and only new sandboxes get one.
 */
static void note_baselines(struct evictor *evictor, const GPtrArray *sandboxes,
                           enum resource resource, uint64_t available_bytes, uint64_t floor_bytes)
{
    struct measured *last = &evictor->measured[resource];
    uint64_t moved_bytes =
        MAX(available_bytes, last->available_bytes) - MIN(available_bytes, last->available_bytes);
    bool stale = moved_bytes > floor_bytes / MOVED_SHARE || clock_monotonic_ms() >= last->until_ms;

    if (stale)
        *last = (struct measured){ available_bytes, clock_monotonic_ms() + MEASURE_INTERVAL_MS };
    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        uint64_t *baseline = &sandbox->baseline_bytes[resource];

        if (!sandbox_has_vmm(sandbox))
            *baseline = 0;
        else if (stale || !*baseline)
            *baseline = use_of(evictor->supervisor, sandbox, resource);
    }
}

static void suspend_growers(struct evictor *evictor, const GArray *growths, enum resource resource,
                            uint64_t available_bytes, const char *shortage)
{
    struct reservations *reservations = evictor->supervisor->artifacts->store->reservations;
    uint64_t total_bytes = 0;

    for (guint i = 0; i < growths->len; i++)
        total_bytes += g_array_index(growths, struct growth, i).bytes;
    if (total_bytes > reservations_floor(reservations, resource) / BLAMELESS_SHARE)
        evictor->blamed[resource] = true;

    for (guint i = 0; evictor->blamed[resource] && total_bytes > available_bytes / TOLERATED_SHARE;
         i++) {
        const struct growth *growth = &g_array_index(growths, struct growth, i);
        g_autofree char *grown = text_size(growth->bytes);
        g_autofree char *why = g_strdup_printf("it was suspended to protect the host, and goes on "
                                               "when there is room: %s; it had grown "
                                               "by %s",
                                               shortage, grown);

        suspend_begin(evictor->supervisor, growth->sandbox, cause_for[resource], why);
        growth->sandbox->baseline_bytes[resource] += growth->bytes;
        total_bytes -= growth->bytes;
    }
}

static void start_step(struct evictor *evictor, const GPtrArray *sandboxes,
                       const struct resource_stat *memory, bool may_evict)
{
    struct eviction_step *step = eviction_plan(evictor->supervisor, sandboxes, memory, may_evict);

    chores_count(evictor->resumes);
    if (step &&
        !chores_start(step->why ? evictor->evictions : evictor->resumes, eviction_run, step))
        eviction_step_free(step);
}

static bool any_waits(const GPtrArray *sandboxes, enum resource resource)
{
    for (guint i = 0; i < sandboxes->len; i++) {
        const struct activity activity = suspend_activity(sandboxes->pdata[i]);

        if ((activity.suspended & cause_for[resource]) ||
            (activity.evicted && resource == RESOURCE_MEMORY))
            return true;
    }
    return false;
}

static void reclaim(struct evictor *evictor, enum resource resource, const char *shortage)
{
    if (!evictor->next_reclaim_ms[resource])
        log_warn("only %s; dropping caches", shortage);
    if (resource == RESOURCE_MEMORY)
        capacity_reclaim(evictor->supervisor);
    else
        gc_reclaim(evictor->supervisor->artifacts);
    evictor->next_reclaim_ms[resource] = clock_monotonic_ms() + RECLAIM_INTERVAL_MS;
}

/* Checks one resource, and reclaims, suspends or evicts if it is short. Returns the ms to wait. */
static int64_t check_resource(struct evictor *evictor, enum resource resource)
{
    struct supervisor *supervisor = evictor->supervisor;
    struct reservations *reservations = supervisor->artifacts->store->reservations;
    uint64_t floor_bytes = reservations_floor(reservations, resource);
    /* Asked first, so that no eviction rests on a measurement from before the last one ended. */
    bool may_evict = chores_count(evictor->evictions) == 0;
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    struct resource_stat level = reservations_measure(reservations, resource);
    bool has_room = level.available_bytes >= floor_bytes;
    g_autoptr(GArray) growths = has_room ? NULL : measure_growth(supervisor, sandboxes, resource);
    g_autofree char *shortage = reservations_describe(reservations, resource, &level);

    if (!has_room)
        evictor->measured[resource].until_ms = 0;
    if (!has_room && clock_monotonic_ms() >= evictor->next_reclaim_ms[resource]) {
        reclaim(evictor, resource, shortage);
        return 0;
    }
    if (has_room) {
        note_baselines(evictor, sandboxes, resource, level.available_bytes, floor_bytes);
        evictor->next_reclaim_ms[resource] = 0;
        evictor->blamed[resource] = false;
        for (guint i = 0; i < sandboxes->len; i++)
            suspend_end(supervisor, sandboxes->pdata[i], cause_for[resource]);
    }
    if (!has_room && level.available_bytes < floor_bytes / 2)
        suspend_growers(evictor, growths, resource, level.available_bytes, shortage);
    if (resource == RESOURCE_MEMORY)
        start_step(evictor, sandboxes, &level, may_evict);

    uint64_t margin = level.available_bytes - MIN(level.available_bytes, floor_bytes / 2);
    uint64_t longest_ms =
        any_waits(sandboxes, resource) ? WAITING_INTERVAL_MS : LONGEST_INTERVAL_MS;
    return (int64_t)(floor_bytes
                         ? CLAMP(margin / FASTEST_BYTES_PER_MS, SHORTEST_INTERVAL_MS, longest_ms)
                         : longest_ms);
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
        /* One reading for both, so that equal intervals end in one wake-up. */
        int64_t now_ms = clock_monotonic_ms();

        for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
            if (now_ms >= due_ms[resource])
                due_ms[resource] = now_ms + check_resource(evictor, resource);
    } while (rest_until(evictor, MIN(due_ms[RESOURCE_MEMORY], due_ms[RESOURCE_DISK])));
    return NULL;
}

struct evictor *evictor_start(struct supervisor *supervisor)
{
    struct evictor *evictor = g_new0(struct evictor, 1);

    evictor->supervisor = supervisor;
    evictor->evictions = chores_new();
    evictor->resumes = chores_new();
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
    chores_free(evictor->evictions);
    chores_free(evictor->resumes);

    g_cond_clear(&evictor->changed);
    g_mutex_clear(&evictor->lock);
    g_free(evictor);
}
