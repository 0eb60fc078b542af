#include "daemon/eviction.h"

#include "base/log.h"
#include "sandbox/pause.h"
#include "sandbox/suspend.h"

enum {
    IDLE_MS = 1000,      /* a sandbox that no client has used for this long is idle */
    TURN_MS = 30 * 1000, /* how long a sandbox in use may run while another waits */
    RETRY_RESUME_MS = 1000,
    RETRY_EVICTION_MS = 30 * 1000,
};

/* The order in which running sandboxes are evicted. */
enum rank { RANK_IDLE, RANK_SUSPENDED, RANK_HAD_ITS_TURN, RANK_KEEP };

struct candidate {
    struct sandbox *sandbox;
    struct activity activity;
};

static bool is_wanted(const struct activity *activity)
{
    return activity->idle_ms < IDLE_MS;
}

static bool is_evicted(const struct activity *activity)
{
    return activity->evicted && activity->state == SANDBOX_PAUSED;
}

/* How urgently the sandbox needs memory. 0 if it needs none. */
static int urgency_of(const struct activity *activity)
{
    if (activity->suspended & SUSPEND_MEMORY)
        return is_wanted(activity) ? 4 : 3;
    return is_evicted(activity) ? 1 + is_wanted(activity) : 0;
}

/* Of equally urgent sandboxes, the one that has waited the longest comes first. */
static int compare_need(const void *a, const void *b)
{
    const struct activity *first = &((const struct candidate *)a)->activity;
    const struct activity *second = &((const struct candidate *)b)->activity;

    if (urgency_of(first) != urgency_of(second))
        return urgency_of(second) - urgency_of(first);
    return (first->since_ms > second->since_ms) - (first->since_ms < second->since_ms);
}

static GArray *list_needy(const GPtrArray *sandboxes)
{
    GArray *needy = g_array_new(FALSE, FALSE, sizeof(struct candidate));

    for (guint i = 0; i < sandboxes->len; i++) {
        const struct candidate one = { sandboxes->pdata[i], suspend_activity(sandboxes->pdata[i]) };

        if (urgency_of(&one.activity))
            g_array_append_val(needy, one);
    }
    g_array_sort(needy, compare_need);
    return needy;
}

static bool may_move(const struct sandbox *sandbox)
{
    return !sandbox->is_moving && clock_monotonic_ms() >= sandbox->next_move_ms;
}

static bool is_busy(struct sandbox *sandbox)
{
    if (!g_mutex_trylock(&sandbox->busy))
        return true;
    g_mutex_unlock(&sandbox->busy);
    return false;
}

static enum rank rank_of(struct sandbox *sandbox, const struct activity *activity)
{
    if (activity->suspended & SUSPEND_MEMORY)
        return RANK_SUSPENDED;
    if (!is_wanted(activity) && !is_busy(sandbox))
        return RANK_IDLE;
    return clock_monotonic_ms() - activity->since_ms >= TURN_MS ? RANK_HAD_ITS_TURN : RANK_KEEP;
}

/* Also adds up the memory sizes of all that could become victims. */
static struct sandbox *find_victim(const GPtrArray *sandboxes, const struct sandbox *spared,
                                   uint64_t *others_bytes)
{
    struct candidate best = { 0 };
    enum rank best_rank = RANK_KEEP;

    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        const struct activity activity = suspend_activity(sandbox);

        if (sandbox == spared || activity.state != SANDBOX_RUNNING || !may_move(sandbox))
            continue;
        *others_bytes += sandbox->record.spec.machine.memory_bytes;

        enum rank rank = rank_of(sandbox, &activity);
        if (rank < best_rank ||
            (rank == best_rank && best.sandbox && activity.idle_ms > best.activity.idle_ms)) {
            best = (struct candidate){ sandbox, activity };
            best_rank = rank;
        }
    }
    return best.sandbox;
}

static bool has_disk_space(struct reservations *reservations)
{
    return reservations_measure(reservations, RESOURCE_DISK).available_bytes >=
           reservations_floor(reservations, RESOURCE_DISK);
}

static struct eviction_step *step_new(struct supervisor *supervisor, struct sandbox *sandbox,
                                      char *why)
{
    const struct eviction_step step = { supervisor, sandbox_ref(sandbox), why };

    sandbox->is_moving = true;
    return g_memdup2(&step, sizeof(step));
}

static struct eviction_step *evicting(struct supervisor *supervisor, struct sandbox *victim,
                                      const struct resource_stat *memory)
{
    g_autofree char *shortage =
        reservations_describe(supervisor->artifacts->store->reservations, RESOURCE_MEMORY, memory);

    return step_new(
        supervisor, victim,
        g_strconcat("it was paused to protect the host, and goes on when there is room: ", shortage,
                    NULL));
}

struct eviction_step *eviction_plan(struct supervisor *supervisor, const GPtrArray *sandboxes,
                                    const struct resource_stat *memory, bool may_evict)
{
    struct reservations *reservations = supervisor->artifacts->store->reservations;
    uint64_t floor_bytes = reservations_floor(reservations, RESOURCE_MEMORY);
    g_autoptr(GArray) needy = list_needy(sandboxes);

    if (needy->len == 0 || !has_disk_space(reservations))
        return NULL;
    for (guint i = 0; i < needy->len; i++) {
        const struct activity *activity = &g_array_index(needy, struct candidate, i).activity;
        struct sandbox *sandbox = g_array_index(needy, struct candidate, i).sandbox;
        uint64_t others_bytes = 0;
        struct sandbox *victim = find_victim(sandboxes, sandbox, &others_bytes);

        if (!is_evicted(activity)) {
            if (!others_bytes && activity->state == SANDBOX_RUNNING && may_move(sandbox))
                victim = sandbox;
            return victim && may_evict ? evicting(supervisor, victim, memory) : NULL;
        }

        /* Without a client it needs a margin, or it would be suspended as soon as it runs. */
        bool wanted = is_wanted(activity);
        uint64_t needed_bytes = floor_bytes + (wanted ? 0 : floor_bytes / 4) +
                                vm_start_demand.bytes[RESOURCE_MEMORY] + activity->stored_bytes;
        bool fits = memory->available_bytes >= needed_bytes;
        if (!may_move(sandbox))
            continue;
        if (fits && !(wanted && victim && sandbox->was_refused))
            return step_new(supervisor, sandbox, NULL);

        /* A guest takes at most its memory image and a private copy of it. */
        if (!wanted || memory->available_bytes + 2 * others_bytes < needed_bytes)
            continue;
        if (!victim || !may_evict)
            return NULL;
        sandbox->was_refused = false;
        return evicting(supervisor, victim, memory);
    }
    return NULL;
}

void eviction_run(void *data)
{
    struct eviction_step *step = data;
    struct sandbox *sandbox = step->sandbox;
    struct error err;
    bool failed = (step->why ? pause_evict(step->supervisor, sandbox, step->why, &err)
                             : pause_resume_evicted(step->supervisor, sandbox, &err)) < 0;

    sandbox->was_refused = failed && !step->why && err.kind == ERROR_LIMIT;
    if (failed)
        sandbox->next_move_ms =
            clock_monotonic_ms() + (step->why ? RETRY_EVICTION_MS : RETRY_RESUME_MS);
    if (failed && !sandbox->was_refused)
        log_warn("%s", err.message);
    eviction_step_free(step);
}

void eviction_step_free(struct eviction_step *step)
{
    step->sandbox->is_moving = false;
    sandbox_unref(step->sandbox);
    g_free(step->why);
    g_free(step);
}
