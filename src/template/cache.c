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

char *cache_stage_name(const struct digest *key)
{
    return g_strdup_printf(SNAPSHOT_CACHED "step-%.32s", key->hex);
}

bool cache_has_stage(struct artifacts *artifacts, const struct digest *key)
{
    STORE_SCOPE(artifacts->store);
    struct error ignored;
    g_autofree char *name = cache_stage_name(key);
    AUTO(manifest_freep) struct manifest *manifest = tags_manifest(artifacts, name, &ignored);

    return manifest && snapshot_io_check_disk(artifacts->store, manifest, false, &ignored) == 0;
}

int cache_keep_stage(struct build_sandbox *sandbox, const struct digest *key, struct error *err)
{
    STORE_SCOPE(sandbox->supervisor->artifacts->store);
    g_autofree char *name = cache_stage_name(key);
    const struct snapshot_request request = { .name = name, .replace = true, .cached = true };
    uint64_t added = 0;
    AUTO(manifest_freep)
    struct manifest *manifest = build_sandbox_save(sandbox, false, TOLERATE_USUAL, &added, err);
    AUTO_JSON *stage =
        manifest ? snapshots_commit(sandbox->supervisor->artifacts, manifest, &request, added, err)
                 : NULL;

    return stage ? 0 : error_wrap(err, "keep its result");
}

void cache_trim(struct artifacts *artifacts)
{
    snapshots_drop_cached(artifacts, NULL, STAGES_MAX);
    downloads_trim(artifacts->store, (uint64_t)artifacts->config->download_cache_bytes, false);
}
