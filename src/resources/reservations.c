#include "resources/reservations.h"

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

struct reservations {
    const struct config *config;
    int dir;
    GPtrArray *cgroups;
    struct memory_consumer consumer;
    GMutex lock; /* held from a measurement until the reservation that rests on it is made */
    atomic_uint_fast64_t reserved[RESOURCE_COUNT];
};

struct reservations *reservations_new(const struct config *config, int dir)
{
    struct reservations *reservations = g_new0(struct reservations, 1);

    reservations->config = config;
    reservations->dir = dir;
    reservations->cgroups = host_stats_find_cgroups();
    g_mutex_init(&reservations->lock);
    return reservations;
}

void reservations_free(struct reservations *reservations)
{
    g_ptr_array_unref(reservations->cgroups);
    g_mutex_clear(&reservations->lock);
    g_free(reservations);
}

void reservations_set_consumer(struct reservations *reservations, struct memory_consumer consumer)
{
    reservations->consumer = consumer;
}

struct resource_stat reservations_measure(struct reservations *reservations, enum resource resource)
{
    const struct memory_consumer *consumer = &reservations->consumer;
    uint64_t budget = (uint64_t)reservations->config->max_memory_bytes;

    if (resource == RESOURCE_DISK)
        return host_stats_disk(reservations->dir);
    if (!budget)
        return host_stats_memory(reservations->cgroups);

    uint64_t used =
        host_stats_own_bytes() + (consumer->data ? consumer->private_bytes(consumer->data) : 0);
    return host_stats_tighter(
        host_stats_memory(reservations->cgroups),
        (struct resource_stat){ "under max_memory", budget, budget - MIN(budget, used) });
}

uint64_t reservations_floor(const struct reservations *reservations, enum resource resource)
{
    return (uint64_t)(resource == RESOURCE_DISK ? reservations->config->min_free_disk_bytes
                                                : reservations->config->min_free_memory_bytes);
}

char *reservations_describe(const struct reservations *reservations, enum resource resource,
                            const struct resource_stat *measured)
{
    g_autofree char *available = text_size(measured->available_bytes);
    g_autofree char *floor_text = text_size(reservations_floor(reservations, resource));

    return g_strdup_printf("%s of %s is available %s, and %s keeps %s free", available,
                           resources[resource].noun, measured->where, resources[resource].setting,
                           floor_text);
}

static int check(struct reservations *reservations, enum resource resource,
                 const struct demand *demand, const char *what, struct error *err)
{
    /*
     * The reservations are read before the measurement, so that work which ends in between is
     * counted twice instead of not at all.
     */
    uint64_t reserved = reservations->reserved[resource];
    struct resource_stat measured = reservations_measure(reservations, resource);
    uint64_t kept = reservations_floor(reservations, resource) * (demand->spare ? 2 : 1);

    if (measured.available_bytes >= kept + reserved &&
        measured.available_bytes - kept - reserved >= demand->bytes[resource])
        return 0;

    g_autofree char *wanted = text_size(demand->bytes[resource]);
    g_autofree char *state = reservations_describe(reservations, resource, &measured);
    g_autofree char *promised = text_size(reserved);
    g_autofree char *others = g_strdup_printf(", with %s more promised to other work", promised);
    return error_set(
        err, ERROR_LIMIT,
        "%s would take %s, but %s%s%s; remove sandboxes, or see [limits] in config.ini", what,
        wanted, state, demand->spare ? " (twice that, for the pool)" : "", reserved ? others : "");
}

/* Returns the resource that is short, or RESOURCE_COUNT if the reservation was made. */
static enum resource try_reserve(struct reservations *reservations, const struct demand *demand,
                                 const char *what, struct reservation *out, struct error *err)
{
    LOCKED(&reservations->lock);

    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        if (demand->bytes[resource] && check(reservations, resource, demand, what, err) < 0)
            return resource;
    out->reservations = reservations;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        out->bytes[resource] = demand->bytes[resource];
        reservations->reserved[resource] += demand->bytes[resource];
    }
    return RESOURCE_COUNT;
}

int reservations_take(struct reservations *reservations, struct demand demand, const char *what,
                      struct reservation *out, struct error *err)
{
    enum resource lacking = try_reserve(reservations, &demand, what, out, err);

    if (lacking == RESOURCE_MEMORY && !demand.spare && reservations->consumer.data) {
        reservations->consumer.reclaim(reservations->consumer.data);
        lacking = try_reserve(reservations, &demand, what, out, err);
    }
    return lacking == RESOURCE_COUNT ? 0 : -1;
}

struct reservation reservation_split(struct reservation *reservation, struct demand part)
{
    struct reservation split = { .reservations = reservation->reservations };

    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        split.bytes[resource] = MIN(part.bytes[resource], reservation->bytes[resource]);
        reservation->bytes[resource] -= split.bytes[resource];
    }
    return split;
}

void reservation_release(struct reservation *reservation)
{
    for (enum resource resource = 0; reservation->reservations && resource < RESOURCE_COUNT;
         resource++)
        reservation->reservations->reserved[resource] -= reservation->bytes[resource];
    *reservation = (struct reservation){ 0 };
}
