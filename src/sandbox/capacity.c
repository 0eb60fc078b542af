#include "sandbox/capacity.h"

#include "base/text.h"
#include "sandbox/pool.h"

/* What an idle VM has of its own once it runs. A guest that wants more is the guard's concern. */
static const struct demand one_start = {
    .bytes = { [RESOURCE_MEMORY] = 48 * MIB, [RESOURCE_DISK] = 4 * MIB }
};

/* What a boot touches is held in its VMM and in its capture. A kernel's tables grow with the size.
 */
static uint64_t boot_bytes(const struct machine *machine)
{
    return 256 * MIB + machine->memory_bytes / 16;
}

static uint64_t private_bytes(void *data)
{
    struct host *host = data;
    struct pool *pool = host->pool;
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(host->sandboxes);
    AUTO_JSON *groups = pool ? pool_list(pool) : NULL;
    uint64_t bytes = 0;

    for (guint i = 0; i < sandboxes->len; i++)
        bytes += sandbox_private_bytes(sandboxes->pdata[i]);
    for (size_t i = 0; i < json_array_size(groups); i++)
        bytes += (uint64_t)json_get_int(json_array_get(groups, i), "host_memory_bytes");
    return bytes;
}

static bool runs_from(const GPtrArray *sandboxes, const char *name)
{
    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        if (g_strcmp0(sandbox->spec.from, name) == 0 && sandbox_is_live(sandbox))
            return true;
    }
    return false;
}

void capacity_reclaim(struct host *host)
{
    struct error ignored;
    struct pool *pool = host->pool;
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(host->sandboxes);
    AUTO_JSON *rows = catalog_list(host->catalog, CATALOG_SNAPSHOTS, &ignored);
    const json_t *row;
    size_t i;

    if (pool)
        pool_reclaim(pool);
    /* To drop what is shared would free nothing, and the next start would load a second copy. */
    json_array_foreach (rows, i, row)
        if (!runs_from(sandboxes, json_get_text(row, "name")))
            memory_cache_forget(host->memory_cache, json_get_text(row, "manifest"));
}

static void reclaim(void *host)
{
    capacity_reclaim(host);
}

void capacity_attach(struct host *host)
{
    reservations_set_consumer(host->store->reservations,
                              (struct memory_consumer){ private_bytes, reclaim, host });
}

static struct quota quota_of(struct host *host)
{
    return (struct quota){
        .sandboxes = host->config.max_sandboxes,
        .overcommit = host->config.overcommit,
        .memory_bytes =
            reservations_measure(host->store->reservations, RESOURCE_MEMORY).total_bytes,
    };
}

/* Whether one like it is live, whose start has thus already paid for their boot snapshot. */
static bool has_peer(struct host *host, const struct spec *spec)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(host->sandboxes);

    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *other = sandboxes->pdata[i];
        const struct spec *its = &other->spec;

        if (strcmp(its->from, spec->from) == 0 && its->disk_bytes == spec->disk_bytes &&
            strcmp(its->kernel_digest, spec->kernel_digest) == 0 &&
            its->machine.memory_bytes == spec->machine.memory_bytes &&
            its->machine.cpus == spec->machine.cpus && sandbox_is_live(other))
            return true;
    }
    return false;
}

static int admit(struct host *host, struct sandbox *const *sandboxes, int count, const char *what,
                 uint64_t shared_bytes, struct reservation *shared, struct error *err)
{
    const struct quota quota = quota_of(host);
    struct demand demand = { .bytes[RESOURCE_MEMORY] = shared_bytes };

    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        demand.bytes[resource] += (uint64_t)count * one_start.bytes[resource];
    if (reservations_take(host->store->reservations, demand, what, shared, err) < 0)
        return -1;
    for (int i = 0; i < count; i++)
        sandboxes[i]->reservation = reservation_split(shared, one_start);
    return sandbox_table_add(host->sandboxes, sandboxes, count, &quota, err);
}

int capacity_admit(struct host *host, struct sandbox *sandbox, bool boots, struct reservation *boot,
                   struct error *err)
{
    const struct spec *spec = &sandbox->spec;
    uint64_t bytes = boots && !has_peer(host, spec) ? boot_bytes(&spec->machine) : 0;

    return admit(host, &sandbox, 1, "a new sandbox", bytes, boot, err);
}

int capacity_admit_fork(struct host *host, struct sandbox *parent, GPtrArray *children,
                        struct reservation *capture, struct error *err)
{
    g_autofree char *what = g_strdup_printf("a fork into %u", children->len);

    return admit(host, (struct sandbox **)children->pdata, (int)children->len, what,
                 sandbox_private_bytes(parent), capture, err);
}

int capacity_admit_paused(struct host *host, struct sandbox *sandbox, bool boots, struct error *err)
{
    const struct quota quota = quota_of(host);
    struct demand demand = one_start;

    demand.bytes[RESOURCE_MEMORY] += boots ? boot_bytes(&sandbox->spec.machine) : 0;
    if (sandbox_table_revive(host->sandboxes, sandbox, &quota, err) == 0 &&
        reservations_take(host->store->reservations, demand, "a resume", &sandbox->reservation,
                          err) == 0)
        return 0;
    capacity_settle(sandbox);
    return -1;
}

void capacity_settle(struct sandbox *sandbox)
{
    reservation_release(&sandbox->reservation);
    sandbox_set_resuming(sandbox, false);
}

int capacity_reserve_capture(struct host *host, struct sandbox *sandbox, struct reservation *out,
                             struct error *err)
{
    const struct demand demand = { .bytes[RESOURCE_MEMORY] = sandbox_private_bytes(sandbox) };

    return reservations_take(host->store->reservations, demand, "a copy of its changed memory", out,
                             err);
}

int capacity_room(struct host *host, uint64_t memory_bytes, uint64_t first_bytes)
{
    struct reservations *reservations = host->store->reservations;
    const struct quota quota = quota_of(host);
    int64_t room = sandbox_table_room(host->sandboxes, memory_bytes, &quota);

    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        uint64_t available = reservations_measure(reservations, resource).available_bytes;
        uint64_t taken = reservations_floor(reservations, resource) +
                         (resource == RESOURCE_MEMORY ? first_bytes : 0);
        uint64_t starts = available > taken ? (available - taken) / one_start.bytes[resource] : 0;

        room = (int64_t)MIN((uint64_t)room, starts);
    }
    return (int)room;
}

int capacity_reserve_parked(struct host *host, struct reservation *out, struct error *err)
{
    struct demand demand = one_start;

    demand.spare = true;
    return reservations_take(host->store->reservations, demand, "another VM", out, err);
}
