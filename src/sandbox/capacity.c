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
    g_autoptr(GPtrArray) sandboxes = registry_list(host->registry);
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
        if (g_strcmp0(sandbox->profile.from, name) == 0 && sandbox_is_live(sandbox))
            return true;
    }
    return false;
}

void capacity_shed(struct host *host)
{
    struct error ignored;
    struct pool *pool = host->pool;
    g_autoptr(GPtrArray) sandboxes = registry_list(host->registry);
    AUTO_JSON *rows = catalog_list(host->catalog, CATALOG_SNAPSHOTS, &ignored);
    const json_t *row;
    size_t i;

    if (pool)
        pool_shed(pool);
    /* To drop what is shared would free nothing, and the next start would load a second copy. */
    json_array_foreach (rows, i, row)
        if (!runs_from(sandboxes, json_get_text(row, "name")))
            memory_cache_forget(host->memory_cache, json_get_text(row, "manifest"));
}

static void shed(void *host)
{
    capacity_shed(host);
}

void capacity_attach(struct host *host)
{
    headroom_set_tenant(host->store->headroom,
                        (struct headroom_tenant){ private_bytes, shed, host });
}

static struct quota quota_of(struct host *host)
{
    return (struct quota){
        .sandboxes = host->config.max_sandboxes,
        .overcommit = host->config.overcommit,
        .memory_bytes = headroom_measure(host->store->headroom, RESOURCE_MEMORY).total_bytes,
    };
}

/* Whether one like it is live, whose start has thus already paid for their boot snapshot. */
static bool has_peer(struct host *host, const struct profile *profile)
{
    g_autoptr(GPtrArray) sandboxes = registry_list(host->registry);

    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *other = sandboxes->pdata[i];
        const struct profile *its = &other->profile;

        if (strcmp(its->from, profile->from) == 0 && its->disk_bytes == profile->disk_bytes &&
            strcmp(its->kernel_digest, profile->kernel_digest) == 0 &&
            its->machine.memory_bytes == profile->machine.memory_bytes &&
            its->machine.cpus == profile->machine.cpus && sandbox_is_live(other))
            return true;
    }
    return false;
}

static int admit(struct host *host, struct sandbox *const *sandboxes, int count, const char *what,
                 uint64_t shared_bytes, struct claim *shared, struct error *err)
{
    const struct quota quota = quota_of(host);
    struct demand demand = { .bytes[RESOURCE_MEMORY] = shared_bytes };

    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        demand.bytes[resource] += (uint64_t)count * one_start.bytes[resource];
    if (headroom_claim(host->store->headroom, demand, what, shared, err) < 0)
        return -1;
    for (int i = 0; i < count; i++)
        sandboxes[i]->claim = claim_split(shared, one_start);
    return registry_add(host->registry, sandboxes, count, &quota, err);
}

int capacity_admit(struct host *host, struct sandbox *sandbox, bool boots, struct claim *boot,
                   struct error *err)
{
    const struct profile *profile = &sandbox->profile;
    uint64_t bytes = boots && !has_peer(host, profile) ? boot_bytes(&profile->machine) : 0;

    return admit(host, &sandbox, 1, "a new sandbox", bytes, boot, err);
}

int capacity_admit_fork(struct host *host, struct sandbox *parent, GPtrArray *children,
                        struct claim *capture, struct error *err)
{
    g_autofree char *what = g_strdup_printf("a fork into %u", children->len);

    return admit(host, (struct sandbox **)children->pdata, (int)children->len, what,
                 sandbox_private_bytes(parent), capture, err);
}

int capacity_admit_paused(struct host *host, struct sandbox *sandbox, bool boots, struct error *err)
{
    const struct quota quota = quota_of(host);
    struct demand demand = one_start;

    demand.bytes[RESOURCE_MEMORY] += boots ? boot_bytes(&sandbox->profile.machine) : 0;
    if (registry_revive(host->registry, sandbox, &quota, err) == 0 &&
        headroom_claim(host->store->headroom, demand, "a resume", &sandbox->claim, err) == 0)
        return 0;
    capacity_settle(sandbox);
    return -1;
}

void capacity_settle(struct sandbox *sandbox)
{
    claim_release(&sandbox->claim);
    sandbox_set_resuming(sandbox, false);
}

int capacity_claim_capture(struct host *host, struct sandbox *sandbox, struct claim *out,
                           struct error *err)
{
    const struct demand demand = { .bytes[RESOURCE_MEMORY] = sandbox_private_bytes(sandbox) };

    return headroom_claim(host->store->headroom, demand, "a copy of its changed memory", out, err);
}

int capacity_room(struct host *host, uint64_t memory_bytes, uint64_t first_bytes)
{
    struct headroom *headroom = host->store->headroom;
    const struct quota quota = quota_of(host);
    int64_t room = registry_room(host->registry, memory_bytes, &quota);

    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        uint64_t available = headroom_measure(headroom, resource).available_bytes;
        uint64_t taken =
            headroom_reserve(headroom, resource) + (resource == RESOURCE_MEMORY ? first_bytes : 0);
        uint64_t starts = available > taken ? (available - taken) / one_start.bytes[resource] : 0;

        room = (int64_t)MIN((uint64_t)room, starts);
    }
    return (int)room;
}

int capacity_claim_parked(struct host *host, struct claim *out, struct error *err)
{
    struct demand demand = one_start;

    demand.spare = true;
    return headroom_claim(host->store->headroom, demand, "another VM", out, err);
}
