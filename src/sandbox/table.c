#include "sandbox/table.h"

#include "base/lock.h"
#include "base/tenant.h"
#include "base/text.h"

enum { TEARDOWN_MS = 5000 };

struct sandbox_table {
    GMutex lock; /* taken before any sandbox's `lock` */
    GPtrArray *sandboxes;
    int64_t teardowns_end_ms; /* by then, the removed sandboxes have given back their memory */
};

static void *ref(const void *sandbox, void *unused)
{
    (void)unused;
    return sandbox_ref((struct sandbox *)sandbox);
}

struct sandbox_table *sandbox_table_new(void)
{
    struct sandbox_table *table = g_new0(struct sandbox_table, 1);

    g_mutex_init(&table->lock);
    table->sandboxes = sandbox_array_new();
    return table;
}

void sandbox_table_free(struct sandbox_table *table)
{
    g_ptr_array_unref(table->sandboxes);
    g_mutex_clear(&table->lock);
    g_free(table);
}

static struct sandbox *find_exact(const struct sandbox_table *table, const char *reference)
{
    for (guint i = 0; i < table->sandboxes->len; i++) {
        struct sandbox *sandbox = table->sandboxes->pdata[i];

        LOCKED(&sandbox->lock);
        if (sandbox_record_is_called(&sandbox->record, reference))
            return sandbox;
    }
    return NULL;
}

static int refuse_overcommit(uint64_t live_bytes, uint64_t more_bytes, const struct quota *quota,
                             struct error *err)
{
    g_autofree char *live = text_size(live_bytes);
    g_autofree char *more = text_size(more_bytes);
    g_autofree char *memory = text_size(quota->memory_bytes);

    return error_set(err, ERROR_LIMIT,
                     "the running sandboxes' memory sizes add up to %s, and %s more would pass %ld "
                     "times the %s that ramet can use; remove some, or raise overcommit under "
                     "[limits] in config.ini",
                     live, more, quota->overcommit, memory);
}

static int64_t count_live(const struct sandbox_table *table, uint64_t *bytes)
{
    int64_t live = 0;

    for (guint i = 0; i < table->sandboxes->len; i++) {
        struct sandbox *sandbox = table->sandboxes->pdata[i];

        if (sandbox_is_live(sandbox)) {
            live++;
            *bytes += sandbox->record.spec.machine.memory_bytes;
        }
    }
    return live;
}

int64_t sandbox_table_room(struct sandbox_table *table, uint64_t memory_bytes,
                           const struct quota *quota)
{
    LOCKED(&table->lock);
    uint64_t most_bytes = quota->memory_bytes * (uint64_t)quota->overcommit;
    uint64_t live_bytes = 0;
    int64_t by_count = quota->sandboxes - count_live(table, &live_bytes);

    if (by_count <= 0 || live_bytes >= most_bytes)
        return 0;
    return (int64_t)MIN((uint64_t)by_count, (most_bytes - live_bytes) / MAX(memory_bytes, 1));
}

static int check_quota(const struct sandbox_table *table, struct sandbox *const *sandboxes,
                       int count, const struct quota *quota, struct error *err)
{
    uint64_t live_bytes = 0;
    uint64_t more_bytes = 0;
    int64_t live = count_live(table, &live_bytes);

    for (int i = 0; i < count; i++)
        more_bytes += sandboxes[i]->record.spec.machine.memory_bytes;

    if (live + count > quota->sandboxes)
        return error_set(err, ERROR_LIMIT,
                         "%ld sandboxes are running, and %d more would pass the limit of %ld; "
                         "remove some, or raise max_sandboxes under [limits] in config.ini",
                         live, count, quota->sandboxes);
    if ((live_bytes + more_bytes) / (uint64_t)quota->overcommit > quota->memory_bytes)
        return refuse_overcommit(live_bytes, more_bytes, quota, err);
    return 0;
}

int sandbox_table_mark_resuming(struct sandbox_table *table, struct sandbox *sandbox,
                                const struct quota *quota, struct error *err)
{
    LOCKED(&table->lock);

    if (sandbox_is_live(sandbox))
        return 0;
    if (check_quota(table, &sandbox, 1, quota, err) < 0)
        return -1;

    LOCKED(&sandbox->lock);
    sandbox_set_state(sandbox, sandbox->record.state == SANDBOX_FAILED ? SANDBOX_RECOVERING
                                                                       : SANDBOX_RESUMING);
    return 0;
}

int sandbox_table_add(struct sandbox_table *table, struct sandbox *const *sandboxes, int count,
                      const struct quota *quota, struct error *err)
{
    LOCKED(&table->lock);

    if (quota && check_quota(table, sandboxes, count, quota, err) < 0)
        return -1;
    for (int i = 0; i < count; i++) {
        const char *name = sandboxes[i]->record.name;
        const struct sandbox *other = name ? find_exact(table, name) : NULL;
        if (other)
            return error_set(err, ERROR_CONFLICT,
                             "the name '%s' is taken by sandbox %s; remove that, or choose another",
                             name, other->record.id);
    }
    for (int i = 0; i < count; i++)
        g_ptr_array_add(table->sandboxes, sandbox_ref(sandboxes[i]));
    return 0;
}

bool sandbox_table_remove(struct sandbox_table *table, struct sandbox *sandbox)
{
    LOCKED(&table->lock);

    if (sandbox_state(sandbox) != SANDBOX_STARTING)
        table->teardowns_end_ms = clock_monotonic_ms() + TEARDOWN_MS;
    return g_ptr_array_remove(table->sandboxes, sandbox);
}

bool sandbox_table_will_free_room(struct sandbox_table *table)
{
    LOCKED(&table->lock);
    uint64_t bytes = 0;

    return count_live(table, &bytes) > 0 || clock_monotonic_ms() < table->teardowns_end_ms;
}

struct sandbox *sandbox_table_find_exact(struct sandbox_table *table, const char *reference)
{
    LOCKED(&table->lock);
    struct sandbox *found = find_exact(table, reference);

    return found ? sandbox_ref(found) : NULL;
}

struct sandbox *sandbox_table_find(struct sandbox_table *table, const char *reference,
                                   struct error *err)
{
    LOCKED(&table->lock);
    struct sandbox *found = find_exact(table, reference);
    int matches = 0;

    if (found)
        return sandbox_ref(found);
    for (guint i = 0; i < table->sandboxes->len; i++) {
        struct sandbox *sandbox = table->sandboxes->pdata[i];
        if (sandbox_record_has_prefix(&sandbox->record, reference)) {
            found = sandbox;
            matches++;
        }
    }

    bool too_short = strlen(tenant_unqualified(reference)) < SANDBOX_MIN_PREFIX;
    if (matches == 1 && !too_short)
        return sandbox_ref(found);
    if (matches > 1 && !too_short)
        error_set(err, ERROR_INVALID, "%d sandboxes have an id that starts with '%s'", matches,
                  reference);
    else
        error_set(err, ERROR_NOT_FOUND, "sandbox '%.100s' was not found%s", reference,
                  matches ? " (a prefix of an id needs six characters)" : "; see: ramet ls");
    return NULL;
}

GPtrArray *sandbox_table_list(struct sandbox_table *table)
{
    LOCKED(&table->lock);
    return g_ptr_array_copy(table->sandboxes, ref, NULL);
}
