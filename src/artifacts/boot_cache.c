#include "artifacts/boot_cache.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/tenant.h"
#include "base/text.h"
#include "vm/boot.h"
#include "vm/snapshot_io.h"
#include "vmm/cpuid.h"

/* A member of a row's "build": what the boot snapshot added to the store. */
#define STORED_BYTES "stored bytes"
#define SHRUNK_BYTES (512 * MIB)

enum { TOUCH_INTERVAL_MS = 60 * 1000 };

/*
 * `slot` says what a boot snapshot is of, and `build` what it was made with. A boot snapshot whose
 * `build` differs is stale.
 */
struct key {
    struct digest stage;
    struct digest slot;
    json_t *build;
    char *purpose;
};

static void key_clear(struct key *key)
{
    json_decref(key->build);
    g_free(key->purpose);
}

static struct digest digest_json(const json_t *value)
{
    g_autofree char *text =
        value ? json_encode(value, JSON_COMPACT | JSON_SORT_KEYS) : g_strdup("");

    return digest_of(text, strlen(text));
}

static struct digest digest_stage(const struct manifest *stage)
{
    AUTO_JSON *layers = manifest_layers_json(stage);

    return digest_json(layers);
}

static int make_key(const struct artifacts *artifacts, const struct boot_request *request,
                    struct key *key, struct error *err)
{
    const struct spec *spec = request->spec;
    const struct machine *machine = &spec->machine;
    g_autofree char *vmm = program_fingerprint(&machine->ops->program, err);

    if (!vmm)
        return -1;
    key->stage = digest_stage(request->stage);

    g_autofree char *slot = g_strdup_printf(
        "%s %s %s %s %s %d %lu %lu %lu", spec->image_digest, key->stage.hex, spec->kernel_digest,
        machine->ops->name, accel_name(machine->accel), machine->cpus, machine->memory_bytes,
        spec->disk_bytes, machine->pmem_bytes[PMEM_MOUNTS]);
    /* Or a start that needs no boot would tell a tenant that another has the same image. */
    g_autofree char *tenant = tenant_of(tenant_owns(NULL, spec->from) ? spec->image : spec->from);
    key->slot = tenant_digest(tenant, digest_of(slot, strlen(slot)).hex);
    key->build = json_pack("{s:o, s:s, s:s, s:i, s:i, s:s}", "VMM build", json_text(vmm),
                           "host CPU", cpuid_host_digest().hex, "agent",
                           artifacts->agent_digest.hex, "virtual hardware", machine->hardware,
                           "format", MANIFEST_FORMAT, "build of the modules", spec->modules_digest);
    key->purpose = g_strdup_printf("boot:%s:%s", key->slot.hex, digest_json(key->build).hex);
    return 0;
}

/* Fails with ERROR_NOT_FOUND if the slot is empty. Any other error says why it is unusable. */
static struct capture *begin_load(struct artifacts *artifacts, const struct boot_request *request,
                                  const struct key *key, struct error *err)
{
    AUTO_JSON *row = catalog_get(artifacts->catalog, CATALOG_BOOT_SNAPSHOTS, key->slot.hex, err);
    const char *id = json_get_text(row, "manifest");
    const char *part;
    json_t *value;

    if (!row)
        return NULL;
    json_object_foreach (key->build, part, value) {
        if (!json_equal(value, json_object_get(json_object_get(row, "build"), part))) {
            error_set(err, ERROR_DAMAGED, "it was made with another %s", part);
            return NULL;
        }
    }
    if (g_strcmp0(id, request->unusable) == 0) {
        error_set(err, ERROR_DAMAGED, "it would not load: %s", request->why_unusable);
        return NULL;
    }
    if (clock_wall_ms() - json_get_int(row, "used_ms") > TOUCH_INTERVAL_MS) {
        json_object_set_new(row, "used_ms", json_integer(clock_wall_ms()));
        catalog_put(artifacts->catalog, CATALOG_BOOT_SNAPSHOTS, row, false, err);
    }
    return memory_cache_begin(artifacts->memory_cache, id, key->purpose, err);
}

static struct capture *load(struct artifacts *artifacts, const struct boot_request *request,
                            const struct key *key, struct error *err)
{
    AUTO(capture_unrefp) struct capture *capture = begin_load(artifacts, request, key, err);

    return !capture || capture_wait(capture, err) < 0 ? NULL : TAKE(capture);
}

struct capture *boot_cache_begin(struct artifacts *artifacts, const struct boot_request *request,
                                 struct error *err)
{
    AUTO(key_clear) struct key key = { 0 };

    return make_key(artifacts, request, &key, err) < 0 ? NULL
                                                       : begin_load(artifacts, request, &key, err);
}

void boot_cache_drop(struct artifacts *artifacts, const json_t *row)
{
    struct error ignored; /* boot snapshots are only a cache */

    catalog_delete(artifacts->catalog, CATALOG_BOOT_SNAPSHOTS, json_get_text(row, "slot"), false,
                   &ignored);
    memory_cache_forget(artifacts->memory_cache, json_get_text(row, "manifest"));
    artifacts_announce_removal(artifacts, CATALOG_BOOT_SNAPSHOTS, json_get_text(row, "manifest"));
    artifacts->store->has_garbage = true;
}

void boot_cache_drop_stage(struct artifacts *artifacts, const struct manifest *stage)
{
    struct digest digest = digest_stage(stage);
    struct error ignored;
    AUTO_JSON *rows = catalog_list(artifacts->catalog, CATALOG_BOOT_SNAPSHOTS, &ignored);
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        if (g_strcmp0(json_get_text(row, "stage"), digest.hex) == 0)
            boot_cache_drop(artifacts, row);
}

static int last_used_first(const void *a, const void *b)
{
    int64_t first = json_get_int(*(json_t *const *)a, "used_ms");
    int64_t second = json_get_int(*(json_t *const *)b, "used_ms");

    return (first < second) - (first > second);
}

json_t *boot_cache_trim(struct artifacts *artifacts, bool shrink, bool dry_run, struct error *err)
{
    AUTO_JSON *rows = catalog_list(artifacts->catalog, CATALOG_BOOT_SNAPSHOTS, err);
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();
    uint64_t setting = (uint64_t)artifacts->config->boot_cache_bytes;
    uint64_t most = shrink ? MIN(setting, SHRUNK_BYTES) : setting;
    uint64_t total = 0;
    json_t *kept = rows ? json_array() : NULL;
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        g_ptr_array_add(sorted, row);
    g_ptr_array_sort(sorted, last_used_first);
    for (i = 0; i < sorted->len; i++) {
        row = sorted->pdata[i];
        total += (uint64_t)json_get_int(json_object_get(row, "build"), STORED_BYTES);
        if (i == 0 || total <= most)
            json_array_append(kept, row);
        else if (!dry_run)
            boot_cache_drop(artifacts, row);
    }
    return kept;
}

/*
 * Stores a fresh capture as a boot snapshot. Nothing is synced: a boot snapshot that a power cut
 * damages fails its check, and is built again.
 */
static struct capture *keep(struct artifacts *artifacts, const struct spec *spec,
                            const struct key *key, struct capture *fresh, struct error *err)
{
    uint64_t added = 0;
    AUTO(manifest_freep)
    struct manifest *manifest = snapshot_io_write(artifacts->store, fresh, spec, true, &added, err);
    struct digest id;

    if (!manifest)
        return NULL;
    /* A boot snapshot serves many sandboxes, so it keeps nothing personal of the first. */
    AUTO_JSON *impersonal = spec_impersonal(spec);
    json_object_del(impersonal, "mounts");
    manifest_set_spec(manifest, impersonal);
    if (snapshot_io_commit(artifacts->store, manifest, key->purpose, true, &id, err) < 0)
        return NULL;

    AUTO_JSON *build = json_copy(key->build);
    json_object_set_new(build, STORED_BYTES, json_integer((json_int_t)added));

    AUTO_JSON *stale = catalog_get(artifacts->catalog, CATALOG_BOOT_SNAPSHOTS, key->slot.hex, err);
    AUTO_JSON *row =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:O, s:I}", "slot", key->slot.hex, "manifest", id.hex,
                  "stage", key->stage.hex, "image_digest", spec->image_digest, "kernel_digest",
                  spec->kernel_digest, "build", build, "used_ms", (json_int_t)clock_wall_ms());
    if (stale)
        boot_cache_drop(artifacts, stale);
    if (catalog_put(artifacts->catalog, CATALOG_BOOT_SNAPSHOTS, row, false, err) < 0)
        return NULL;
    log_info("built a boot snapshot of %s", spec->from);
    artifacts->store->has_garbage = true; /* the collector trims the cache */
    return memory_cache_get(artifacts->memory_cache, id.hex, key->purpose, err);
}

static void add_note(json_t *notes, const char *what, struct error *why)
{
    error_wrap(why, "%s", what);
    log_warn("%s", why->message);
    json_array_append_new(notes, json_text(why->message));
}

struct capture *boot_cache_get(struct artifacts *artifacts, const struct boot_request *request,
                               bool *booted, json_t *notes, struct error *err)
{
    AUTO(key_clear) struct key key = { 0 };

    if (make_key(artifacts, request, &key, err) < 0)
        return NULL;
    struct capture *capture = load(artifacts, request, &key, err);
    if (capture)
        return capture;

    /* The previous holder of the lock may just have built this boot snapshot. */
    LOCKED(&artifacts->boot_locks[g_str_hash(key.slot.hex) % COUNT_OF(artifacts->boot_locks)]);
    capture = load(artifacts, request, &key, err);
    if (capture)
        return capture;
    if (err->kind != ERROR_NOT_FOUND)
        add_note(notes, "booted, because the boot snapshot was set aside", err);

    *booted = true;
    AUTO(capture_unrefp)
    struct capture *fresh = boot_cold(artifacts->store, request->spec, request->stage, err);
    capture = fresh ? keep(artifacts, request->spec, &key, fresh, err) : NULL;
    if (capture || !fresh)
        return capture;
    artifacts->store->has_garbage = true;
    add_note(notes, "the boot snapshot could not be stored, so the next start boots again", err);
    return TAKE(fresh);
}
