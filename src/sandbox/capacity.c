#include "sandbox/capacity.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/key_limits.h"
#include "sandbox/pool.h"
#include "sandbox/spares.h"

/*
 * The memory that a boot needs. Each page that the boot touches exists twice, in the VMM and in the
 * capture, and the kernel's tables grow with the guest's size.
 */
static uint64_t boot_bytes(const struct machine *machine)
{
    return 256 * MIB + machine->memory_bytes / 16 +
           2 * (machine_ram_bytes(machine) - machine->memory_bytes);
}

static uint64_t private_bytes(void *data)
{
    struct supervisor *supervisor = data;
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    uint64_t bytes = pool_totals(supervisor->pool).private_bytes +
                     spares_totals(supervisor->spares).private_bytes;

    for (guint i = 0; i < sandboxes->len; i++)
        bytes += sandbox_private_bytes(sandboxes->pdata[i]);

    return bytes;
}

static bool runs_from(const GPtrArray *sandboxes, const char *name)
{
    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        if (g_strcmp0(sandbox->record.spec.from, name) == 0 && sandbox_is_live(sandbox))
            return true;
    }
    return false;
}

void capacity_reclaim(struct supervisor *supervisor)
{
    struct error ignored;
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    AUTO_JSON *rows = catalog_list(supervisor->artifacts->catalog, CATALOG_SNAPSHOTS, &ignored);
    g_autoptr(GHashTable) images = digest_set_new();
    const json_t *row;
    size_t i;

    pool_reclaim(supervisor->pool);
    spares_clear(supervisor->spares);
    /* Dropping memory that a sandbox shares frees nothing, and the next start loads a copy. */
    json_array_foreach (rows, i, row)
        if (!runs_from(sandboxes, json_get_text(row, "name")))
            memory_cache_forget(supervisor->artifacts->memory_cache,
                                json_get_text(row, "manifest"));
    for (guint j = 0; j < sandboxes->len; j++) {
        AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };

        sandbox_copy_record(sandboxes->pdata[j], &record);
        if (record.manifest.hex[0])
            memory_cache_forget(supervisor->artifacts->memory_cache, record.manifest.hex);
        if (sandbox_state_is_live(record.state))
            g_hash_table_add(images, g_strdup(record.spec.image_digest));
    }
    memory_cache_forget_boots(supervisor->artifacts->memory_cache, images);
}

/* A pooled VM that is starting has a reservation, which must not be why a sandbox is refused. */
static void reclaim(void *data)
{
    struct supervisor *supervisor = data;

    capacity_reclaim(supervisor);
    pool_await_start(supervisor->pool);
    pool_reclaim(supervisor->pool);
}

void capacity_attach(struct supervisor *supervisor)
{
    reservations_set_consumer(supervisor->artifacts->store->reservations,
                              (struct memory_consumer){ private_bytes, reclaim, supervisor });
}

static struct quota quota_of(struct supervisor *supervisor)
{
    return (struct quota){
        .sandboxes = supervisor->config->max_sandboxes,
        .overcommit = supervisor->config->overcommit,
        .memory_bytes =
            reservations_measure(supervisor->artifacts->store->reservations, RESOURCE_MEMORY)
                .total_bytes,
    };
}

/* Whether a sandbox with the same boot snapshot is live, so that no boot will be needed. */
static bool has_similar(struct supervisor *supervisor, const struct spec *spec)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);

    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *other = sandboxes->pdata[i];
        const struct spec *other_spec = &other->record.spec;

        if (strcmp(other_spec->from, spec->from) == 0 &&
            other_spec->disk_bytes == spec->disk_bytes &&
            strcmp(other_spec->kernel_digest, spec->kernel_digest) == 0 &&
            other_spec->machine.memory_bytes == spec->machine.memory_bytes &&
            other_spec->machine.cpus == spec->machine.cpus && sandbox_is_live(other))
            return true;
    }
    return false;
}

/* The host's figures would tell a tenant of the others' sandboxes. Returns -1. */
static int hide_figures(const struct sandbox *sandbox, const char *what, struct error *err)
{
    if (!sandbox->record.tenant || err->kind != ERROR_LIMIT)
        return -1;
    log_info("no room for the key '%s': %s", sandbox->record.tenant, err->message);
    return error_set(err, ERROR_LIMIT,
                     "the host has no room for %s; the daemon's log has the figures", what);
}

static int register_all(struct supervisor *supervisor, struct sandbox *const *sandboxes, int count,
                        const char *what, uint64_t shared_bytes, struct reservation *shared,
                        struct error *err)
{
    const struct quota quota = quota_of(supervisor);
    struct demand demand = { .bytes[RESOURCE_MEMORY] = shared_bytes };

    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        demand.bytes[resource] += (uint64_t)count * vm_start_demand.bytes[resource];
    if (reservations_take(supervisor->artifacts->store->reservations, demand, what, shared, err) <
        0)
        return count ? hide_figures(sandboxes[0], what, err) : -1;
    for (int i = 0; i < count; i++)
        sandboxes[i]->reservation = reservation_split(shared, vm_start_demand);
    if (sandbox_table_add(supervisor->sandboxes, sandboxes, count, &quota, err) < 0)
        return count ? hide_figures(sandboxes[0], what, err) : -1;
    return 0;
}

int capacity_register(struct supervisor *supervisor, struct sandbox *sandbox, bool boots,
                      struct reservation *boot, struct error *err)
{
    const struct spec *spec = &sandbox->record.spec;
    uint64_t bytes = boots && !has_similar(supervisor, spec) ? boot_bytes(&spec->machine) : 0;

    return register_all(supervisor, &sandbox, 1, "a new sandbox", bytes, boot, err);
}

int capacity_register_fork(struct supervisor *supervisor, GPtrArray *children,
                           uint64_t capture_bytes, struct reservation *capture, struct error *err)
{
    g_autofree char *what = g_strdup_printf("a fork into %u", children->len);

    return register_all(supervisor, (struct sandbox **)children->pdata, (int)children->len, what,
                        capture_bytes, capture, err);
}

int capacity_reserve_resume(struct supervisor *supervisor, struct sandbox *sandbox, bool boots,
                            struct error *err)
{
    const struct quota quota = quota_of(supervisor);
    struct demand demand = vm_start_demand;

    if (key_limits_readmit(supervisor, sandbox, err) < 0)
        return -1;
    demand.bytes[RESOURCE_MEMORY] += boots ? boot_bytes(&sandbox->record.spec.machine) : 0;
    if (sandbox_table_mark_resuming(supervisor->sandboxes, sandbox, &quota, err) == 0 &&
        reservations_take(supervisor->artifacts->store->reservations, demand,
                          "a resume or a rollback", &sandbox->reservation, err) == 0)
        return 0;
    capacity_release(sandbox);
    return hide_figures(sandbox, "a resume or a rollback", err);
}

void capacity_release(struct sandbox *sandbox)
{
    reservation_release(&sandbox->reservation);
    g_clear_pointer(&sandbox->key_claim, key_claim_unref);

    LOCKED(&sandbox->lock);
    if (sandbox->record.state == SANDBOX_RESUMING)
        sandbox_set_state(sandbox, SANDBOX_PAUSED);
    if (sandbox->record.state == SANDBOX_RECOVERING)
        sandbox_set_state(sandbox, SANDBOX_FAILED);
}

static int reserve_for(struct supervisor *supervisor, const struct sandbox *sandbox,
                       struct demand demand, const char *what, struct reservation *out,
                       struct error *err)
{
    if (reservations_take(supervisor->artifacts->store->reservations, demand, what, out, err) < 0)
        return hide_figures(sandbox, what, err);
    return 0;
}

int capacity_reserve_boot(struct supervisor *supervisor, const struct sandbox *sandbox,
                          struct reservation *out, struct error *err)
{
    const struct demand demand = { .bytes[RESOURCE_MEMORY] =
                                       boot_bytes(&sandbox->record.spec.machine) };

    return reserve_for(supervisor, sandbox, demand, "a boot", out, err);
}

int capacity_reserve_reader(struct supervisor *supervisor, const struct sandbox *sandbox,
                            struct reservation *out, struct error *err)
{
    /* Half of what a boot needs, since this VM is never captured. */
    const struct demand demand = { .bytes[RESOURCE_MEMORY] =
                                       boot_bytes(&sandbox->record.spec.machine) / 2 };

    return reserve_for(supervisor, sandbox, demand, "a VM to read its disk", out, err);
}

int capacity_reserve_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                             struct reservation *out, struct error *err)
{
    const struct demand demand = { .bytes[RESOURCE_MEMORY] = sandbox_private_bytes(sandbox) };

    return reserve_for(supervisor, sandbox, demand, "a copy of its changed memory", out, err);
}

int capacity_room(struct supervisor *supervisor, uint64_t memory_bytes, uint64_t first_bytes)
{
    struct reservations *reservations = supervisor->artifacts->store->reservations;
    const struct quota quota = quota_of(supervisor);
    int64_t room = sandbox_table_room(supervisor->sandboxes, memory_bytes, &quota);

    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        uint64_t available = reservations_measure(reservations, resource).available_bytes;
        uint64_t taken = reservations_floor(reservations, resource) +
                         (resource == RESOURCE_MEMORY ? first_bytes : 0);
        uint64_t starts =
            available > taken ? (available - taken) / vm_start_demand.bytes[resource] : 0;

        room = (int64_t)MIN((uint64_t)room, starts);
    }
    return (int)room;
}

/* A node of a cluster cannot know whether some sandbox could make room by ending. */
int capacity_invite_to_wait(struct supervisor *supervisor, int needed, struct error *err)
{
    if (err->kind == ERROR_LIMIT &&
        (supervisor->ownership || (needed <= supervisor->config->max_sandboxes &&
                                   sandbox_table_will_free_room(supervisor->sandboxes))))
        error_prefix(err, "the maximum number of concurrent sandboxes is reached");
    return -1;
}
