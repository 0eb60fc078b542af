#include "sandbox/spares.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/record.h"
#include "vm/boot.h"

#define FOLDER_PREFIX "spare"

enum {
    /* A refill would take the CPU from the sandbox that has just started. */
    REFILL_DELAY_MS = 300,
    BUSY_RECHECK_MS = 100,
    BUSY_WAIT_MS = 3000, /* A host that is never idle gets one spare in this time. */
    BURST_GAP_MS = 1000,
    CLEAR_WAIT_MS = 2000,
    /* With more kinds of restore that have not recurred, the host is going through many images. */
    MAX_NEWCOMERS = 3,
};

struct spare {
    const struct home *home;
    struct vm vm;
    char *folder; /* beside the sandboxes' folders, so that a new daemon reaps the VMM */
    uint64_t private_bytes;
    int64_t since_ms;
};

/* The spares for one kind of restore. */
struct group {
    char *key;
    struct spec spec; /* with the capture's machine */
    guint target;
    guint burst;      /* restores since the last gap */
    GPtrArray *ready; /* the oldest first */
    bool returned;    /* it has been asked for after its first moments, and not just for the pool */
    int64_t first_ms;
    int64_t used_ms;
    int64_t not_before_ms;
};

struct spares {
    struct artifacts *artifacts;
    GMutex lock; /* for all below */
    GCond changed;
    GThread *thread;
    bool working; /* the thread has dropped the lock to start or to destroy a spare */
    GCond worked;
    GQueue groups; /* the most recently used first */
    bool closing;
};

static void spare_free(void *data)
{
    struct spare *spare = data;
    struct error ignored;

    vm_destroy(&spare->vm);
    dir_remove(spare->home->sandboxes, spare->folder, &ignored);
    g_free(spare->folder);
    g_free(spare);
}
DEFINE_CLEANUP(struct spare *, spare_free)

static struct spare *spare_new(struct store *store, const struct spec *spec, struct error *err)
{
    STORE_SCOPE(store);
    AUTO(reservation_release) struct reservation reservation = { 0 };
    struct demand demand = vm_start_demand;

    demand.spare = true;
    if (reservations_take(store->reservations, demand, "a spare VMM", &reservation, err) < 0)
        return NULL;

    AUTO(spare_freep) struct spare *spare = g_new0(struct spare, 1);
    g_autofree char *random = text_random_hex((SANDBOX_ID_LENGTH - strlen(FOLDER_PREFIX)) / 2);
    spare->home = store->home;
    spare->folder = g_strconcat(FOLDER_PREFIX, random, NULL);
    if (boot_start_spare(store, &spare->vm, spare->folder, spec, err) < 0)
        return NULL;
    spare->private_bytes = host_stats_private_bytes(spare->vm.vmm->process.pid);
    spare->since_ms = clock_monotonic_ms();
    return TAKE(spare);
}

static void group_free(void *data)
{
    struct group *group = data;

    g_ptr_array_unref(group->ready);
    spec_clear(&group->spec);
    g_free(group->key);
    g_free(group);
}

/* The fingerprint keeps a new sandbox out of a VMM whose binary has been replaced. */
static char *key_for(const struct spec *spec, const struct machine *machine)
{
    struct error ignored;
    g_autofree char *binary = program_fingerprint(&machine->ops->program, &ignored);
    bool by_size = machine->ops->program.older_variable && !machine->snapshot_version.major;

    return g_strdup_printf("%lu %s %s %lu %d %d %d %lu %d.%d %ld %s",
                           machine->pmem_bytes[PMEM_MOUNTS], spec->image_digest,
                           spec->modules_digest ? spec->modules_digest : "", spec->disk_bytes,
                           machine->accel, machine->hardware, machine->cpus, machine->memory_bytes,
                           machine->snapshot_version.major, machine->snapshot_version.minor,
                           by_size ? machine->binary_bytes : 0, binary ? binary : "");
}

static struct group *find_group(const struct spares *spares, const char *key)
{
    for (GList *item = spares->groups.head; item; item = item->next)
        if (strcmp(((struct group *)item->data)->key, key) == 0)
            return item->data;
    return NULL;
}

static int64_t expiry_of(const struct spares *spares, const struct group *group)
{
    const struct spare *oldest = group->ready->len ? group->ready->pdata[0] : NULL;

    return (oldest ? oldest->since_ms : group->used_ms) + spares->artifacts->config->pool_idle_ms;
}

static int count_newcomers(const struct spares *spares)
{
    int count = 0;

    for (const GList *item = spares->groups.head; item; item = item->next)
        count += !((const struct group *)item->data)->returned;
    return count;
}

/*
 * Lowers the targets to the limit and to what is in use. Returns a spare to destroy, or NULL. A
 * group is remembered for as long as its spare would have lasted.
 */
static struct spare *prune(struct spares *spares)
{
    guint room = (guint)spares->artifacts->config->spare_vmms;
    guint places = room;
    bool rotates = count_newcomers(spares) > MAX_NEWCOMERS;

    for (GList *item = spares->groups.head, *next; item; item = next) {
        struct group *group = item->data;
        bool expired = expiry_of(spares, group) <= clock_monotonic_ms();

        next = item->next;
        if (places == 0 || (rotates && !group->returned))
            group->target = 0;
        if (expired)
            group->target = MIN(group->target, MAX(group->ready->len, 1) - 1);
        group->target = MIN(group->target, room);
        room -= group->target;
        if (group->ready->len > group->target)
            return g_ptr_array_steal_index(group->ready, 0);
        if (group->target == 0 && (expired || places == 0)) {
            g_queue_delete_link(&spares->groups, item);
            group_free(group);
        } else {
            places--;
        }
    }
    return NULL;
}

/* Returns a group to fill now, or else brings `*wake_ms` forward to when there is more to do. */
static struct group *next_to_fill(const struct spares *spares, int64_t *wake_ms)
{
    for (GList *item = spares->groups.head; item; item = item->next) {
        struct group *group = item->data;
        int64_t now_ms = clock_monotonic_ms();

        *wake_ms = MIN(*wake_ms, expiry_of(spares, group));
        if (group->ready->len == group->target)
            continue;
        if (group->not_before_ms <= now_ms &&
            (group->not_before_ms + BUSY_WAIT_MS <= now_ms || host_stats_has_idle_cpu()))
            return group;
        *wake_ms = MIN(*wake_ms, MAX(group->not_before_ms, now_ms + BUSY_RECHECK_MS));
    }
    return NULL;
}

/* Drops the lock meanwhile. Returns the new spare if its group has gone by then. */
static struct spare *fill_one(struct spares *spares, struct group *group)
{
    g_autofree char *key = g_strdup(group->key);
    AUTO(spec_clear) struct spec spec = { 0 };
    struct error err;

    spec_copy(&group->spec, &spec);
    g_mutex_unlock(&spares->lock);

    struct spare *spare = spare_new(spares->artifacts->store, &spec, &err);
    if (!spare && err.kind != ERROR_UNSUPPORTED && err.kind != ERROR_LIMIT)
        log_warn("start a spare VMM: %s", err.message);
    g_mutex_lock(&spares->lock);

    if (!(group = find_group(spares, key)))
        return spare;
    if (spare)
        g_ptr_array_add(group->ready, spare);
    else
        group->target = group->ready->len;
    group->not_before_ms = clock_monotonic_ms();
    return NULL;
}

static void *run(void *data)
{
    struct spares *spares = data;

    LOCKED(&spares->lock);
    while (!spares->closing) {
        int64_t wake_ms = G_MAXINT64 / 1000;
        struct spare *unwanted = prune(spares);
        struct group *group = unwanted ? NULL : next_to_fill(spares, &wake_ms);

        if (!group && !unwanted) {
            g_cond_wait_until(&spares->changed, &spares->lock, wake_ms * 1000);
            continue;
        }
        spares->working = true;
        if (unwanted || (unwanted = fill_one(spares, group))) {
            g_mutex_unlock(&spares->lock);
            spare_free(unwanted);
            g_mutex_lock(&spares->lock);
        }
        spares->working = false;
        g_cond_broadcast(&spares->worked);
    }
    return NULL;
}

struct spares *spares_new(struct artifacts *artifacts)
{
    struct spares *spares = g_new0(struct spares, 1);

    spares->artifacts = artifacts;
    g_mutex_init(&spares->lock);
    g_cond_init(&spares->changed);
    g_cond_init(&spares->worked);
    spares->thread = g_thread_new("spares", run, spares);
    return spares;
}

/* A spare that is starting has a reservation, which must not be why a sandbox is refused. */
void spares_clear(struct spares *spares)
{
    int64_t deadline_us = clock_monotonic_us() + CLEAR_WAIT_MS * G_TIME_SPAN_MILLISECOND;

    g_mutex_lock(&spares->lock);
    GQueue groups = spares->groups;
    g_queue_init(&spares->groups);
    while (spares->working && g_cond_wait_until(&spares->worked, &spares->lock, deadline_us))
        continue;
    g_mutex_unlock(&spares->lock);
    g_queue_clear_full(&groups, group_free);
}

void spares_stop(struct spares *spares)
{
    g_mutex_lock(&spares->lock);
    spares->closing = true;
    g_cond_signal(&spares->changed);
    g_mutex_unlock(&spares->lock);
    g_clear_pointer(&spares->thread, g_thread_join);
    spares_clear(spares);
}

void spares_free(struct spares *spares)
{
    spares_stop(spares);
    g_cond_clear(&spares->changed);
    g_cond_clear(&spares->worked);
    g_mutex_clear(&spares->lock);
    g_free(spares);
}

/* Notes the demand, and returns the newest spare or NULL. */
static struct spare *pop(struct spares *spares, const char *key, const struct spec *spec,
                         const struct machine *machine, bool pooled)
{
    LOCKED(&spares->lock);
    struct group *group = find_group(spares, key);

    if (!group) {
        group = g_new0(struct group, 1);
        group->key = g_strdup(key);
        group->first_ms = clock_monotonic_ms();
        group->ready = g_ptr_array_new_with_free_func(spare_free);
        spec_copy(spec, &group->spec);
        group->spec.machine = *machine;
    }
    g_queue_remove(&spares->groups, group);
    g_queue_push_head(&spares->groups, group);
    group->burst = clock_monotonic_ms() - group->used_ms < BURST_GAP_MS ? group->burst + 1 : 1;
    group->used_ms = clock_monotonic_ms();
    if (group->used_ms - group->first_ms >= BURST_GAP_MS && (!pooled || group->burst > 1))
        group->returned = true;
    if (group->ready->len == group->target) {
        group->not_before_ms = group->used_ms + REFILL_DELAY_MS;
        g_cond_signal(&spares->changed);
    }
    if (group->ready->len > 0)
        return g_ptr_array_steal_index(group->ready, group->ready->len - 1);
    group->target =
        MIN(MAX(group->target, group->burst), (guint)spares->artifacts->config->spare_vmms);
    return NULL;
}

bool spares_take(struct spares *spares, const struct spec *spec, const struct machine *machine,
                 bool pooled, const char *folder, struct vm *vm)
{
    if (spares->artifacts->config->spare_vmms == 0)
        return false;

    g_autofree char *key = key_for(spec, machine);
    AUTO(spare_freep) struct spare *spare = pop(spares, key, spec, machine, pooled);
    int dir = spares->artifacts->home->sandboxes;

    if (!spare || renameat(dir, spare->folder, dir, folder) < 0)
        return false;
    spare->vm.agent = vm->agent;
    *vm = spare->vm;
    spare->vm = (struct vm){ 0 };
    return true;
}

struct spares_totals spares_totals(struct spares *spares)
{
    LOCKED(&spares->lock);
    struct spares_totals totals = { 0 };

    for (GList *item = spares->groups.head; item; item = item->next) {
        const struct group *group = item->data;

        totals.ready += group->ready->len;
        totals.target += group->target;
        for (guint i = 0; i < group->ready->len; i++)
            totals.private_bytes += ((const struct spare *)group->ready->pdata[i])->private_bytes;
    }
    return totals;
}
