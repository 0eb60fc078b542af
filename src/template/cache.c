#include "template/cache.h"

#include "store/downloads.h"
#include "template/tags.h"
#include "vm/snapshot_io.h"

enum { STAGES_MAX = 256 };

struct digest cache_key(const struct digest *before, json_t *more)
{
    AUTO_JSON *both = json_pack("[s?, o]", before ? before->hex : NULL, more);
    g_autofree char *text = json_encode(both, JSON_COMPACT | JSON_SORT_KEYS);

    return digest_of(text, strlen(text));
}

struct digest cache_key_of_origin(const struct origin *origin)
{
    const struct spec *spec = &origin->spec;

    return cache_key(NULL, json_pack("[s, s, o?, s?, s?, O, I]", spec->image, spec->image_digest,
                                     manifest_layers_json(origin->manifest), spec->user, spec->cwd,
                                     spec->env, (json_int_t)spec->disk_bytes));
}

/* Its memory also holds the kernel and the agent, and loads only into the same VMM. */
struct digest cache_key_of_template(const struct artifacts *artifacts, const struct digest *steps,
                                    const struct spec *spec, const json_t *start)
{
    const struct machine *machine = &spec->machine;
    struct error ignored;
    g_autofree char *vmm = program_fingerprint(&machine->ops->program, &ignored);

    return cache_key(steps,
                     json_pack("[O, s, s, o, s, s, i, i, I]", start, spec->kernel_digest,
                               artifacts->agent_digest.hex, json_text(vmm), machine_host_cpu().hex,
                               accel_name(machine->accel), machine->hardware, machine->cpus,
                               (json_int_t)machine->memory_bytes));
}

char *cache_stage_name(const struct digest *key)
{
    return g_strdup_printf(SNAPSHOT_CACHED "step-%.32s", key->hex);
}

bool cache_has_stage(struct artifacts *artifacts, const struct digest *key)
{
    STORE_LOCKED(artifacts->store);
    struct error ignored;
    g_autofree char *name = cache_stage_name(key);
    AUTO(manifest_freep) struct manifest *manifest = tags_manifest(artifacts, name, &ignored);

    return manifest && snapshot_io_check_disk(artifacts->store, manifest, false, &ignored) == 0;
}

int cache_keep_stage(struct build_sandbox *build_sandbox, const struct digest *key,
                     struct error *err)
{
    STORE_LOCKED(build_sandbox->supervisor->artifacts->store);
    g_autofree char *name = cache_stage_name(key);
    const struct snapshot_request request = { .name = name, .replace = true, .cached = true };
    uint64_t added = 0;
    AUTO(manifest_freep)
    struct manifest *manifest =
        build_sandbox_save(build_sandbox, false, TOLERATE_USUAL, &added, err);
    AUTO_JSON *stage = manifest ? snapshots_commit(build_sandbox->supervisor->artifacts, manifest,
                                                   &request, added, err)
                                : NULL;

    return stage ? 0 : error_wrap(err, "keep its result");
}

struct manifest *cache_find_template(struct artifacts *artifacts, const struct digest *key)
{
    struct error ignored;
    AUTO_JSON *all = snapshots_list(artifacts, &ignored);
    const json_t *newest = NULL;
    int64_t newest_ms = 0;
    const json_t *one;
    size_t i;

    /* A forced build has the same key as the one before it. */
    json_array_foreach (all, i, one) {
        AUTO(manifest_freep)
        struct manifest *manifest =
            json_get_text(one, "build")
                ? tags_manifest(artifacts, json_get_text(one, "name"), &ignored)
                : NULL;

        if (manifest && strcmp(manifest->build.key.hex, key->hex) == 0 &&
            manifest->build.made_ms > newest_ms) {
            newest = one;
            newest_ms = manifest->build.made_ms;
        }
    }
    if (!newest)
        return NULL;

    g_autofree char *purpose = snapshots_purpose(json_get_text(newest, "name"));
    AUTO(capture_unrefp)
    struct capture *whole = memory_cache_get(artifacts->memory_cache,
                                             json_get_text(newest, "manifest"), purpose, &ignored);
    return whole ? manifest_get(artifacts->store, json_get_text(newest, "manifest"), purpose,
                                &ignored)
                 : NULL;
}

void cache_trim(struct artifacts *artifacts)
{
    snapshots_drop_cached(artifacts, NULL, STAGES_MAX);
    downloads_trim(artifacts->store, (uint64_t)artifacts->config->download_cache_bytes, false);
}
