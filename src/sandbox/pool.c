#include "sandbox/pool.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/forecast.h"
#include "sandbox/reseal.h"
#include "vm/boot.h"

#define FIRST_GUESS_BYTES (64 * MIB)

enum {
    /* A refill would take the CPU from the sandbox that has just been handed out. */
    REFILL_DELAY_MS = 300,
    RETRY_MS = 30 * 1000,
    RECHECK_MS = 1000,
    START_WAIT_MS = 2000,
};

struct pooled_vm {
    struct artifacts *artifacts;
    struct vm vm;
    char *folder; /* beside the sandboxes' folders, so that a new daemon reaps the VM */
    struct digest manifest_id;
    uint64_t private_bytes;
};

static void pooled_vm_free(struct pooled_vm *pooled)
{
    struct error ignored;

    vm_destroy(&pooled->vm);
    dir_remove(pooled->artifacts->home->sandboxes, pooled->folder, &ignored);
    g_free(pooled->folder);
    g_free(pooled);
}
DEFINE_CLEANUP(struct pooled_vm *, pooled_vm_free)

/*
 * A restored guest is slow the first time it does anything: its pages are not mapped yet, and an
 * emulator has to translate its code. So the guest goes through a reseal with an identity that is
 * thrown away. A boot snapshot has no workload, so its guest can also be thawed to run commands.
 */
static int warm_up(struct pooled_vm *pooled, const struct origin *origin, struct error *err)
{
    struct vm *vm = &pooled->vm;

    if (reseal_warm_up(pooled->artifacts->config, vm, &origin->spec, !origin->resumes, err) < 0)
        return -1;
    if (origin->resumes)
        return 0;
    boot_warm_up_shell(vm->agent, &origin->spec);
    boot_warm_up(vm->agent, &origin->spec);
    boot_warm_up(vm->agent, &origin->spec);
    return agent_conn_call(vm->agent, OP_FREEZE, NULL,
                           wait_for_ms(pooled->artifacts->config->reseal_timeout_ms), NULL, err);
}

static struct pooled_vm *pooled_vm_new(struct artifacts *artifacts, int alarm,
                                       const struct spec_request *request, struct error *err)
{
    STORE_SCOPE(artifacts->store);
    AUTO(origin_clear) struct origin origin = { 0 };
    AUTO_JSON *notes = json_array();
    struct origin_result result = { .notes = notes };

    if (origin_resolve(artifacts, request, &origin, err) < 0)
        return NULL;
    AUTO(capture_unrefp)
    struct capture *capture = origin_capture(artifacts, &origin, &result, err);
    if (!capture)
        return NULL;
    if (!capture->manifest_id.hex[0]) {
        error_set(err, ERROR_LIMIT, "its boot snapshot could not be stored");
        return NULL;
    }

    AUTO(pooled_vm_freep) struct pooled_vm *pooled = g_new0(struct pooled_vm, 1);
    g_autofree char *random = text_random_hex((SANDBOX_ID_LENGTH - strlen("parked")) / 2);
    pooled->artifacts = artifacts;
    pooled->folder = g_strconcat("parked", random, NULL);
    pooled->manifest_id = capture->manifest_id;
    if (boot_restore(artifacts->store, &pooled->vm, pooled->folder, &origin.spec, capture, alarm,
                     err) < 0 ||
        warm_up(pooled, &origin, err) < 0)
        return NULL;
    /* A snapshot's kernel may be hostile, and runs while the VM waits. */
    throttle_choose(&pooled->vm.throttle, &artifacts->config->rates,
                    origin.spec.machine.memory_bytes);
    if (throttle_enforce(&pooled->vm.throttle, pooled->vm.vmm, err) < 0)
        return NULL;
    pooled->private_bytes = host_stats_private_bytes(pooled->vm.vmm->process.pid);
    return TAKE(pooled);
}

static bool pooled_vm_is_alive(struct pooled_vm *pooled)
{
    struct error ignored;

    return !agent_conn_is_down(pooled->vm.agent, &ignored);
}

static bool pooled_vm_hand_over(struct pooled_vm *pooled, struct sandbox *sandbox)
{
    int dir = pooled->artifacts->home->sandboxes;

    if (renameat(dir, pooled->folder, dir, sandbox->record.id) < 0)
        return false;
    sandbox->vm = pooled->vm;
    pooled->vm = (struct vm){ 0 };
    return true;
}

/* The pooled VMs of one image or snapshot, in one size. */
struct group {
    char *key;
    json_t *key_fields; /* from, kernel, vmm, accel and the sizes */
    int target;
    bool chosen; /* by pool_set; otherwise the forecast sets the target */
    struct forecast forecast;
    struct digest manifest_id; /* of the last request */
    GPtrArray *ready;
    uint64_t each_bytes;
    int64_t not_before_ms;
    char *problem;
};

struct pool {
    struct artifacts *artifacts;
    int alarm;
    GThread *thread;
    GMutex lock; /* for all below */
    GCond changed;
    GPtrArray *groups;
    GHashTable *by_key;
    struct traffic traffic; /* of the groups that are not chosen */
    GPtrArray *to_destroy;  /* VMs for the pool's thread to destroy, so that callers do not wait */
    GThread *filler;        /* the pool's thread, while it has dropped the lock to start a VM */
    GCond filled;
    bool closing;
};

static void free_pooled(void *pooled)
{
    pooled_vm_free(pooled);
}

static void group_free(void *data)
{
    struct group *group = data;

    g_ptr_array_unref(group->ready);
    json_decref(group->key_fields);
    g_free(group->key);
    g_free(group->problem);
    g_free(group);
}

static json_t *key_fields_of(const struct spec *spec)
{
    const struct machine *machine = &spec->machine;

    return json_pack("{s:s, s:s, s:s, s:s, s:i, s:I, s:I, s:O*}", "from", spec->from, "kernel",
                     spec->kernel, "vmm", machine->ops->name, "accel", accel_name(machine->accel),
                     "cpus", machine->cpus, "memory_bytes", (json_int_t)machine->memory_bytes,
                     "disk_bytes", (json_int_t)spec->disk_bytes, "mounts_bytes",
                     json_object_get(spec->document, "mounts_bytes"));
}

static struct spec_request request_for(const json_t *key_fields)
{
    return (struct spec_request){
        .from = json_get_text(key_fields, "from"),
        .kernel = json_get_text(key_fields, "kernel"),
        .vmm = json_get_text(key_fields, "vmm"),
        .accel = json_get_text(key_fields, "accel"),
        .cpus = json_get_int(key_fields, "cpus"),
        .memory_bytes = json_get_int(key_fields, "memory_bytes"),
        .disk_bytes = json_get_int(key_fields, "disk_bytes"),
        .mounts_bytes = (uint64_t)json_get_int(key_fields, "mounts_bytes"),
    };
}

static struct group *find_group(struct pool *pool, json_t *key_fields, bool create)
{
    g_autofree char *key = json_encode(key_fields, JSON_COMPACT | JSON_SORT_KEYS);
    struct group *group = g_hash_table_lookup(pool->by_key, key);

    if (group || !create)
        return group;
    group = g_new0(struct group, 1);
    group->key = TAKE(key);
    group->key_fields = json_incref(key_fields);
    group->ready = g_ptr_array_new_with_free_func(free_pooled);
    group->each_bytes = MIN(FIRST_GUESS_BYTES, (uint64_t)pool->artifacts->config->pool_max_bytes);
    g_ptr_array_add(pool->groups, group);
    g_hash_table_insert(pool->by_key, group->key, group);
    return group;
}

static void discard(struct pool *pool, struct group *group, guint index)
{
    g_ptr_array_add(pool->to_destroy, g_ptr_array_steal_index(group->ready, index));
}

static bool is_forgotten(const struct pool *pool, const struct group *group)
{
    if (group->chosen)
        return group->target == 0;
    return group->forecast.last_request == 0 ||
           clock_monotonic_ms() - group->forecast.last_ms > pool->artifacts->config->pool_idle_ms;
}

static void count_traffic(struct pool *pool)
{
    pool->traffic.images = pool->traffic.newcomers = 0;
    for (guint i = 0; i < pool->groups->len; i++) {
        const struct group *group = pool->groups->pdata[i];

        if (group->chosen || is_forgotten(pool, group))
            continue;
        pool->traffic.images++;
        pool->traffic.newcomers += !group->forecast.returned;
    }
}

/* Discards the VMs that are dead or no longer wanted, and returns the memory of the rest. */
static uint64_t prune(struct pool *pool)
{
    uint64_t bytes = 0;

    count_traffic(pool);
    for (guint i = pool->groups->len; i-- > 0;) {
        struct group *group = pool->groups->pdata[i];
        bool forgotten = is_forgotten(pool, group);

        if (!group->chosen)
            group->target = forgotten ? 0
                                      : forecast_target(&group->forecast, &pool->traffic,
                                                        (int)pool->artifacts->config->pool_ready);
        for (guint j = group->ready->len; j-- > 0;) {
            struct pooled_vm *pooled = group->ready->pdata[j];
            if ((int)j >= group->target || !pooled_vm_is_alive(pooled))
                discard(pool, group, j);
            else
                bytes += pooled->private_bytes;
        }
        if (forgotten) {
            g_hash_table_remove(pool->by_key, group->key);
            g_ptr_array_remove_index(pool->groups, i);
        }
    }
    return bytes;
}

static bool fits(const struct pool *pool, const struct group *group, uint64_t bytes)
{
    return bytes + group->each_bytes <= (uint64_t)pool->artifacts->config->pool_max_bytes;
}

static uint64_t bytes_of(const struct group *group)
{
    uint64_t bytes = 0;

    for (guint i = 0; i < group->ready->len; i++)
        bytes += ((const struct pooled_vm *)group->ready->pdata[i])->private_bytes;
    return bytes;
}

/* Whether the VMs of `other` have to make room for those of `group`. */
static bool displaces(const struct group *group, const struct group *other)
{
    return !other->chosen &&
           (group->chosen || forecast_displaces(&group->forecast, &other->forecast));
}

/* The groups that have a VM, which are few however many images are in use. */
static GPtrArray *list_stocked(const struct pool *pool)
{
    GPtrArray *stocked = g_ptr_array_new();

    for (guint i = 0; i < pool->groups->len; i++)
        if (((const struct group *)pool->groups->pdata[i])->ready->len > 0)
            g_ptr_array_add(stocked, pool->groups->pdata[i]);
    return stocked;
}

/* Whether one more VM of `group` fits, once those that it displaces are gone. */
static bool can_fit(const struct pool *pool, const GPtrArray *stocked, const struct group *group)
{
    uint64_t bytes = 0;

    for (guint i = 0; i < stocked->len; i++)
        if (!displaces(group, stocked->pdata[i]))
            bytes += bytes_of(stocked->pdata[i]);
    return fits(pool, group, bytes);
}

/* Discards the VMs that are due last until one more of `group` fits, or else returns false. */
static bool make_room(struct pool *pool, const struct group *group, uint64_t bytes)
{
    g_autoptr(GPtrArray) stocked = list_stocked(pool);

    if (!can_fit(pool, stocked, group))
        return false;
    while (!fits(pool, group, bytes)) {
        struct group *last = NULL;

        for (guint i = 0; i < stocked->len; i++) {
            struct group *other = stocked->pdata[i];

            if (other->ready->len > 0 && displaces(group, other) &&
                (!last || forecast_due(&other->forecast) > forecast_due(&last->forecast)))
                last = other;
        }
        if (!last)
            return false;
        bytes -= ((const struct pooled_vm *)last->ready->pdata[0])->private_bytes;
        discard(pool, last, 0);
    }
    return true;
}

static bool comes_before(const struct group *group, const struct group *other)
{
    if (displaces(group, other) || displaces(other, group))
        return displaces(group, other);
    if (group->ready->len != other->ready->len)
        return group->ready->len < other->ready->len;
    return forecast_due(&group->forecast) < forecast_due(&other->forecast);
}

/* The group to fill now, or NULL. A group that must wait brings `*wake_ms` forward. */
static struct group *next_to_fill(struct pool *pool, uint64_t bytes, int64_t *wake_ms)
{
    g_autoptr(GPtrArray) stocked = list_stocked(pool);
    const struct group *waiting = NULL;
    struct group *best = NULL;

    for (guint i = 0; i < pool->groups->len; i++) {
        struct group *group = pool->groups->pdata[i];

        if ((int)group->ready->len >= group->target || !can_fit(pool, stocked, group))
            continue;
        if (group->not_before_ms > clock_monotonic_ms()) {
            *wake_ms = MIN(*wake_ms, group->not_before_ms);
            waiting = !waiting || comes_before(group, waiting) ? group : waiting;
        } else if (!best || comes_before(group, best)) {
            best = group;
        }
    }
    /* A VM that took the last room would be displaced as soon as that wait is over. */
    if (best && waiting && displaces(waiting, best) &&
        !fits(pool, best, bytes + waiting->each_bytes))
        return NULL;
    return best;
}

/* Starts one VM for a group. Drops the lock meanwhile, so the group may be gone by the end. */
static void fill_one(struct pool *pool, json_t *group_fields)
{
    AUTO_JSON *key_fields = json_incref(group_fields);
    const struct spec_request request = request_for(key_fields);
    struct demand demand = vm_start_demand;
    struct error err;

    demand.spare = true;

    g_mutex_unlock(&pool->lock);
    AUTO(reservation_release) struct reservation reservation = { 0 };
    struct pooled_vm *pooled = reservations_take(pool->artifacts->store->reservations, demand,
                                                 "another VM", &reservation, &err) < 0
                                   ? NULL
                                   : pooled_vm_new(pool->artifacts, pool->alarm, &request, &err);
    g_mutex_lock(&pool->lock);

    uint64_t bytes = prune(pool);
    struct group *group = find_group(pool, key_fields, false);
    if (group) {
        g_free(group->problem);
        group->problem = pooled ? NULL : g_strdup(err.message);
        group->each_bytes = pooled ? pooled->private_bytes : group->each_bytes;
    }
    if (pooled) {
        g_ptr_array_add(group && make_room(pool, group, bytes) ? group->ready : pool->to_destroy,
                        pooled);
    } else if (group) {
        log_warn("fill the pool of %s: %s", request.from, err.message);
        group->not_before_ms = clock_monotonic_ms() + RETRY_MS;
    }
}

static void *run(void *data)
{
    struct pool *pool = data;

    LOCKED(&pool->lock);
    while (!pool->closing) {
        int64_t wake_ms = clock_monotonic_ms() + RECHECK_MS;
        uint64_t bytes = prune(pool);
        struct group *group = next_to_fill(pool, bytes, &wake_ms);

        if (pool->to_destroy->len > 0) {
            struct pooled_vm *pooled = g_ptr_array_steal_index(pool->to_destroy, 0);
            g_mutex_unlock(&pool->lock);
            pooled_vm_free(pooled);
            store_note_vm_ended(pool->artifacts->store);
            g_mutex_lock(&pool->lock);
        } else if (group && make_room(pool, group, bytes)) {
            pool->filler = g_thread_self();
            fill_one(pool, group->key_fields);
            pool->filler = NULL;
            g_cond_broadcast(&pool->filled);
        } else {
            g_cond_wait_until(&pool->changed, &pool->lock, wake_ms * 1000);
        }
    }
    return NULL;
}

struct pool *pool_new(struct artifacts *artifacts, int alarm)
{
    struct pool *pool = g_new0(struct pool, 1);

    pool->artifacts = artifacts;
    pool->alarm = alarm;
    pool->groups = g_ptr_array_new_with_free_func(group_free);
    pool->by_key = g_hash_table_new(g_str_hash, g_str_equal);
    pool->to_destroy = g_ptr_array_new_with_free_func(free_pooled);
    g_mutex_init(&pool->lock);
    g_cond_init(&pool->changed);
    g_cond_init(&pool->filled);
    return pool;
}

void pool_start(struct pool *pool)
{
    struct error err;
    AUTO_JSON *rows = catalog_list(pool->artifacts->catalog, CATALOG_POOLS, &err);
    const json_t *row;
    size_t i;

    LOCKED(&pool->lock);
    json_array_foreach (rows, i, row) {
        struct group *group = find_group(pool, json_object_get(row, "shape"), true);

        group->target = (int)json_get_int(row, "target");
        group->chosen = true;
    }
    pool->thread = g_thread_new("pool", run, pool);
}

void pool_stop(struct pool *pool)
{
    g_mutex_lock(&pool->lock);
    pool->closing = true;
    g_cond_signal(&pool->changed);
    g_mutex_unlock(&pool->lock);
    g_clear_pointer(&pool->thread, g_thread_join);

    LOCKED(&pool->lock);
    g_hash_table_remove_all(pool->by_key);
    g_ptr_array_set_size(pool->groups, 0);
    g_ptr_array_set_size(pool->to_destroy, 0);
}

void pool_free(struct pool *pool)
{
    g_hash_table_unref(pool->by_key);
    g_ptr_array_unref(pool->groups);
    g_ptr_array_unref(pool->to_destroy);
    g_cond_clear(&pool->changed);
    g_cond_clear(&pool->filled);
    g_mutex_clear(&pool->lock);
    g_free(pool);
}

bool pool_take(struct pool *pool, const struct origin *origin, const struct capture *capture,
               struct sandbox *sandbox)
{
    AUTO_JSON *key_fields = key_fields_of(&origin->spec);
    bool one_off = origin->manifest && !origin->manifest->build.id;
    int64_t now_ms = clock_monotonic_ms();

    LOCKED(&pool->lock);
    struct group *group =
        find_group(pool, key_fields, !one_off && pool->artifacts->config->pool_ready > 0);
    if (!group)
        return false;
    forecast_note(&group->forecast, ++pool->traffic.requests, now_ms);
    group->manifest_id = capture->manifest_id;
    group->not_before_ms = MAX(group->not_before_ms, now_ms + REFILL_DELAY_MS);
    g_cond_signal(&pool->changed);

    /* The manifest's id covers all that went into the VM, so a VM with another id is stale. */
    while (group->ready->len > 0) {
        struct pooled_vm *pooled = group->ready->pdata[0];
        bool taken = strcmp(pooled->manifest_id.hex, capture->manifest_id.hex) == 0 &&
                     pooled_vm_is_alive(pooled) && pooled_vm_hand_over(pooled, sandbox);

        discard(pool, group, 0);
        if (taken)
            return true;
    }
    return false;
}

bool pool_expects(struct pool *pool, const struct spec *spec)
{
    AUTO_JSON *key_fields = key_fields_of(spec);

    LOCKED(&pool->lock);
    return find_group(pool, key_fields, false) != NULL;
}

static int set_target(struct pool *pool, struct group *group, int count, struct error *err)
{
    struct catalog *catalog = pool->artifacts->catalog;
    AUTO_JSON *row = json_pack("{s:s, s:O, s:i}", "key", group->key, "shape", group->key_fields,
                               "target", count);

    if ((count ? catalog_put(catalog, CATALOG_POOLS, row, true, err)
               : catalog_delete(catalog, CATALOG_POOLS, group->key, true, err)) < 0)
        return -1;
    group->target = count;
    group->chosen = true;
    group->not_before_ms = 0;
    g_cond_signal(&pool->changed);
    return 0;
}

int pool_set(struct pool *pool, const struct spec_request *request, int count, struct error *err)
{
    STORE_SCOPE(pool->artifacts->store);
    AUTO(origin_clear) struct origin origin = { 0 };

    if (origin_resolve(pool->artifacts, request, &origin, err) < 0)
        return -1;

    AUTO_JSON *key_fields = key_fields_of(&origin.spec);
    LOCKED(&pool->lock);
    return set_target(pool, find_group(pool, key_fields, true), count, err);
}

void pool_forget(struct pool *pool, enum catalog_table table, const char *name)
{
    const char *member = table == CATALOG_KERNELS ? "kernel" : "from";
    struct error err;

    LOCKED(&pool->lock);
    for (guint i = 0; i < pool->groups->len; i++) {
        struct group *group = pool->groups->pdata[i];

        if (table == CATALOG_BOOT_SNAPSHOTS) {
            /* Its VMs are stale, and a refill would boot a guest that nobody has asked for. */
            if (!group->chosen && g_strcmp0(group->manifest_id.hex, name) == 0)
                group->forecast = (struct forecast){ 0 };
        } else if (g_strcmp0(json_get_text(group->key_fields, member), name) == 0 &&
                   set_target(pool, group, 0, &err) < 0) {
            log_warn("stop pooling %s: %s", name, err.message);
        }
    }
}

void pool_reclaim(struct pool *pool)
{
    g_autoptr(GPtrArray) pooled = g_ptr_array_new_with_free_func(free_pooled);

    LOCKED(&pool->lock); /* released before `pooled` is freed */
    for (guint i = 0; i < pool->groups->len; i++) {
        struct group *group = pool->groups->pdata[i];
        while (group->ready->len > 0)
            g_ptr_array_add(pooled, g_ptr_array_steal_index(group->ready, 0));
        group->not_before_ms = clock_monotonic_ms() + RETRY_MS;
    }
}

void pool_await_start(struct pool *pool)
{
    int64_t deadline_us = clock_monotonic_us() + START_WAIT_MS * G_TIME_SPAN_MILLISECOND;

    LOCKED(&pool->lock);
    while (pool->filler && pool->filler != g_thread_self() &&
           g_cond_wait_until(&pool->filled, &pool->lock, deadline_us))
        continue;
}

struct pool_totals pool_totals(struct pool *pool)
{
    LOCKED(&pool->lock);
    struct pool_totals totals = { .private_bytes = prune(pool) };

    for (guint i = 0; i < pool->groups->len; i++)
        totals.ready += ((const struct group *)pool->groups->pdata[i])->ready->len;
    return totals;
}

json_t *pool_list(struct pool *pool)
{
    LOCKED(&pool->lock);
    uint64_t total = prune(pool);
    json_t *list = json_array();

    for (guint i = 0; i < pool->groups->len; i++) {
        const struct group *group = pool->groups->pdata[i];
        bool starved = (int)group->ready->len < group->target && !fits(pool, group, total);
        const char *problem =
            starved ? "more would pass max_memory under [pool] in config.ini" : group->problem;
        json_t *item = json_copy(group->key_fields);

        json_object_update_new(
            item, json_pack("{s:i, s:i, s:b, s:I, s:o}", "ready", (int)group->ready->len, "target",
                            group->target, "automatic", !group->chosen, "host_memory_bytes",
                            (json_int_t)bytes_of(group), "problem", json_text(problem)));
        json_array_append_new(list, item);
    }
    return list;
}
