#include "sandbox/stats.h"

#include "base/file.h"
#include "vmm/changed_pages.h"

#include <fcntl.h>
#include <math.h>

enum {
    BLOCK_BYTES = 512,
    /* What one call spends on counting guests' memory again. The oldest counts come first. */
    RECOUNT_MS = 20,
};

/* A memory segment or a file on disk that a sandbox uses. */
struct piece {
    uint64_t inode;
    int64_t bytes;
    bool is_lent; /* it belongs to a snapshot or an image, so even its only user shares it */
};

struct subject {
    struct sandbox *sandbox;
    bool is_wanted;
    int64_t counted_ms;
    struct meter_reading reading;
    GArray *pieces[RESOURCE_COUNT];
};

struct census {
    GArray *subjects;
    GHashTable *users[RESOURCE_COUNT]; /* from an inode to the number of subjects that use it */
};

json_t *stats_totals(struct sandbox *sandbox)
{
    const struct meter_totals totals = meter_totals(sandbox->meter);

    return meter_totals_describe(&totals);
}

json_t *stats_unmeasured(const struct sandbox_record *record)
{
    return json_pack("{s:n, s:n, s:n, s:n, s:o}", "cpu_percent", "guest_memory", "host_memory",
                     "host_disk", "totals", meter_totals_describe(&record->totals));
}

static void clear_subject(void *data)
{
    struct subject *subject = data;

    for (int i = 0; i < RESOURCE_COUNT; i++)
        g_array_unref(subject->pieces[i]);
}

static void census_clear(struct census *census)
{
    g_array_unref(census->subjects);
    for (int i = 0; i < RESOURCE_COUNT; i++)
        g_hash_table_unref(census->users[i]);
}

static int count_users(const struct census *census, enum resource resource, uint64_t inode)
{
    return GPOINTER_TO_INT(g_hash_table_lookup(census->users[resource], GSIZE_TO_POINTER(inode)));
}

static void add_piece(struct census *census, struct subject *subject, enum resource resource,
                      struct piece piece)
{
    g_array_append_val(subject->pieces[resource], piece);
    g_hash_table_insert(census->users[resource], GSIZE_TO_POINTER(piece.inode),
                        GINT_TO_POINTER(count_users(census, resource, piece.inode) + 1));
}

/* A file that vanishes meanwhile takes no space. A symbolic link leads to a layer in the store. */
static void add_files(struct census *census, struct subject *subject, int folders)
{
    struct error ignored;
    AUTO(closep) int dir = dir_open(folders, subject->sandbox->record.id, &ignored);
    g_autoptr(GPtrArray) names = dir < 0 ? NULL : dir_list(dir, &ignored);

    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        bool is_layer = g_str_has_prefix(name, VMM_LAYER_PREFIX);
        struct stat status;

        if ((!is_layer && !subject->is_wanted) ||
            fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;

        bool is_lent = is_layer && S_ISLNK(status.st_mode);
        if ((!is_lent || fstatat(dir, name, &status, 0) == 0) && S_ISREG(status.st_mode))
            add_piece(census, subject, RESOURCE_DISK,
                      (struct piece){ status.st_ino, status.st_blocks * BLOCK_BYTES, is_lent });
    }
}

/* What a segment takes beyond the pages that a guest uses can depend on other tenants' guests. */
static void add_segments(struct census *census, struct subject *subject, bool for_tenant)
{
    meter_read(subject->sandbox->meter, !subject->is_wanted, &subject->reading);
    for (int i = 0; i < subject->reading.segment_count; i++) {
        const struct segment_use *use = &subject->reading.segments[i];
        uint64_t bytes = for_tenant ? use->used_bytes : use->allocated_bytes;

        add_piece(census, subject, RESOURCE_MEMORY,
                  (struct piece){ use->inode, (int64_t)bytes, .is_lent = true });
    }
}

static json_t *describe_cost(const struct census *census, const struct subject *subject,
                             enum resource resource, json_int_t private_bytes)
{
    const GArray *pieces = subject->pieces[resource];
    json_int_t shared_bytes = 0;
    json_int_t share_bytes = 0;

    for (guint i = 0; i < pieces->len; i++) {
        const struct piece *piece = &g_array_index(pieces, struct piece, i);
        int users = count_users(census, resource, piece->inode);

        if (users > 1 || piece->is_lent) {
            shared_bytes += piece->bytes;
            share_bytes += piece->bytes / users;
        } else {
            private_bytes += piece->bytes;
        }
    }
    return json_pack("{s:I, s:I, s:I}", "private_bytes", private_bytes, "shared_bytes",
                     shared_bytes, "share_bytes", private_bytes + share_bytes);
}

static json_t *describe(const struct census *census, const struct subject *subject,
                        bool may_recount)
{
    struct sandbox *sandbox = subject->sandbox;
    int64_t size_bytes = (int64_t)sandbox->record.spec.machine.memory_bytes;
    int64_t used_bytes = meter_guest_bytes(sandbox->meter, changed_pages_count_used, may_recount);

    /* A paused sandbox's disk and memory are parts of the store, which has no figure for one. */
    return json_pack(
        "{s:f, s:{s:o, s:I}, s:o, s:o?, s:o}", "cpu_percent",
        round(subject->reading.cpu_percent * 10) / 10, "guest_memory", "used_bytes",
        used_bytes < 0 ? json_null() : json_integer(MIN(used_bytes, size_bytes)), "size_bytes",
        (json_int_t)size_bytes, "host_memory",
        describe_cost(census, subject, RESOURCE_MEMORY, subject->reading.private_bytes),
        "host_disk",
        sandbox_state_is_paused(sandbox_state(sandbox))
            ? NULL
            : describe_cost(census, subject, RESOURCE_DISK, 0),
        "totals", stats_totals(sandbox));
}

static int compare_counted(const void *a, const void *b)
{
    int64_t first_ms = ((const struct subject *)a)->counted_ms;
    int64_t second_ms = ((const struct subject *)b)->counted_ms;

    return (first_ms > second_ms) - (first_ms < second_ms);
}

json_t *stats_measure(struct supervisor *supervisor, const char *tenant, const json_t *ids)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    AUTO(census_clear)
    struct census census = { g_array_new(FALSE, FALSE, sizeof(struct subject)),
                             { g_hash_table_new(NULL, NULL), g_hash_table_new(NULL, NULL) } };
    json_t *measured = json_object();

    g_array_set_clear_func(census.subjects, clear_subject);
    for (guint i = 0; i < sandboxes->len && json_object_size(ids) > 0; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        struct subject subject = { sandbox, json_object_get(ids, sandbox->record.id),
                                   .counted_ms = meter_guest_counted_ms(sandbox->meter) };

        if (tenant && g_strcmp0(tenant, sandbox->record.tenant) != 0)
            continue;
        for (int j = 0; j < RESOURCE_COUNT; j++)
            subject.pieces[j] = g_array_new(FALSE, FALSE, sizeof(struct piece));
        add_segments(&census, &subject, tenant);
        if (!sandbox_state_is_paused(sandbox_state(sandbox)))
            add_files(&census, &subject, supervisor->artifacts->home->sandboxes);
        g_array_append_val(census.subjects, subject);
    }

    g_array_sort(census.subjects, compare_counted);
    int64_t until_ms = clock_monotonic_ms() + RECOUNT_MS;
    for (guint i = 0; i < census.subjects->len; i++) {
        const struct subject *subject = &g_array_index(census.subjects, struct subject, i);

        if (subject->is_wanted)
            json_object_set_new(measured, subject->sandbox->record.id,
                                describe(&census, subject, clock_monotonic_ms() < until_ms));
    }
    return measured;
}

static json_t *describe_room(struct reservations *reservations, enum resource resource)
{
    const struct resource_stat now = reservations_measure(reservations, resource);

    return json_pack("{s:I, s:I, s:I}", "total_bytes", (json_int_t)MIN(now.total_bytes, INT64_MAX),
                     "available_bytes", (json_int_t)MIN(now.available_bytes, INT64_MAX),
                     "min_free_bytes", (json_int_t)reservations_floor(reservations, resource));
}

json_t *stats_host(struct supervisor *supervisor)
{
    struct reservations *reservations = supervisor->artifacts->store->reservations;
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    int live = 0;

    for (guint i = 0; i < sandboxes->len; i++)
        live += sandbox_is_live(sandboxes->pdata[i]);
    return json_pack("{s:i, s:i, s:I, s:o, s:o}", "cpus", (int)g_get_num_processors(), "sandboxes",
                     live, "max_sandboxes", (json_int_t)supervisor->config->max_sandboxes, "memory",
                     describe_room(reservations, RESOURCE_MEMORY), "disk",
                     describe_room(reservations, RESOURCE_DISK));
}
