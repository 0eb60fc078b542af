#include "store/headroom.h"

#include "base/lock.h"
#include "base/text.h"

#include <stdatomic.h>

static const struct {
    const char *noun;
    const char *setting;
} resources[RESOURCE_COUNT] = {
    [RESOURCE_MEMORY] = { "memory", "min_free_memory" },
    [RESOURCE_DISK] = { "disk space", "min_free_disk" },
};

struct headroom {
    const struct config *config;
    int dir;
    GPtrArray *cgroups;
    struct headroom_tenant tenant;
    GMutex admitting; /* from a measurement to the claim that rests on it */
    atomic_uint_fast64_t claimed[RESOURCE_COUNT];
};

struct headroom *headroom_new(const struct config *config, int dir)
{
    struct headroom *headroom = g_new0(struct headroom, 1);

    headroom->config = config;
    headroom->dir = dir;
    headroom->cgroups = gauges_find_cgroups();
    g_mutex_init(&headroom->admitting);
    return headroom;
}

void headroom_free(struct headroom *headroom)
{
    g_ptr_array_unref(headroom->cgroups);
    g_mutex_clear(&headroom->admitting);
    g_free(headroom);
}

void headroom_set_tenant(struct headroom *headroom, struct headroom_tenant tenant)
{
    headroom->tenant = tenant;
}

struct gauge headroom_measure(struct headroom *headroom, enum resource resource)
{
    const struct headroom_tenant *tenant = &headroom->tenant;
    uint64_t budget = (uint64_t)headroom->config->max_memory_bytes;

    if (resource == RESOURCE_DISK)
        return gauges_disk(headroom->dir);
    if (!budget)
        return gauges_memory(headroom->cgroups);

    uint64_t used = gauges_own_bytes() + (tenant->data ? tenant->private_bytes(tenant->data) : 0);
    return gauges_tighter(gauges_memory(headroom->cgroups),
                          (struct gauge){ "under max_memory", budget, budget - MIN(budget, used) });
}

uint64_t headroom_reserve(const struct headroom *headroom, enum resource resource)
{
    return (uint64_t)(resource == RESOURCE_DISK ? headroom->config->min_free_disk_bytes
                                                : headroom->config->min_free_memory_bytes);
}

char *headroom_describe(const struct headroom *headroom, enum resource resource,
                        const struct gauge *gauge)
{
    g_autofree char *available = text_size(gauge->available_bytes);
    g_autofree char *reserve = text_size(headroom_reserve(headroom, resource));

    return g_strdup_printf("%s of %s is available %s, and %s keeps %s free", available,
                           resources[resource].noun, gauge->where, resources[resource].setting,
                           reserve);
}

static int check(struct headroom *headroom, enum resource resource, const struct demand *demand,
                 const char *what, struct error *err)
{
    /* In this order, work that ends in between counts twice, and not never. */
    uint64_t claimed = headroom->claimed[resource];
    struct gauge gauge = headroom_measure(headroom, resource);
    uint64_t kept = headroom_reserve(headroom, resource) * (demand->spare ? 2 : 1);

    if (gauge.available_bytes >= kept + claimed &&
        gauge.available_bytes - kept - claimed >= demand->bytes[resource])
        return 0;

    g_autofree char *wanted = text_size(demand->bytes[resource]);
    g_autofree char *state = headroom_describe(headroom, resource, &gauge);
    g_autofree char *promised = text_size(claimed);
    g_autofree char *others = g_strdup_printf(", with %s more promised to other work", promised);
    return error_set(
        err, ERROR_LIMIT,
        "%s would take %s, but %s%s%s; remove sandboxes, or see [limits] in config.ini", what,
        wanted, state, demand->spare ? " (twice that, for the pool)" : "", claimed ? others : "");
}

/* Returns what is short, or RESOURCE_COUNT once it has the claim. */
static enum resource try_claim(struct headroom *headroom, const struct demand *demand,
                               const char *what, struct claim *out, struct error *err)
{
    LOCKED(&headroom->admitting);

    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        if (demand->bytes[resource] && check(headroom, resource, demand, what, err) < 0)
            return resource;
    out->headroom = headroom;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        out->bytes[resource] = demand->bytes[resource];
        headroom->claimed[resource] += demand->bytes[resource];
    }
    return RESOURCE_COUNT;
}

int headroom_claim(struct headroom *headroom, struct demand demand, const char *what,
                   struct claim *out, struct error *err)
{
    enum resource lacking = try_claim(headroom, &demand, what, out, err);

    if (lacking == RESOURCE_MEMORY && !demand.spare && headroom->tenant.data) {
        headroom->tenant.shed(headroom->tenant.data);
        lacking = try_claim(headroom, &demand, what, out, err);
    }
    return lacking == RESOURCE_COUNT ? 0 : -1;
}

struct claim claim_split(struct claim *claim, struct demand part)
{
    struct claim split = { .headroom = claim->headroom };

    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        split.bytes[resource] = MIN(part.bytes[resource], claim->bytes[resource]);
        claim->bytes[resource] -= split.bytes[resource];
    }
    return split;
}

void claim_release(struct claim *claim)
{
    for (enum resource resource = 0; claim->headroom && resource < RESOURCE_COUNT; resource++)
        claim->headroom->claimed[resource] -= claim->bytes[resource];
    *claim = (struct claim){ 0 };
}
