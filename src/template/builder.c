#include "template/builder.h"

#include "artifacts/image_import.h"
#include "artifacts/images.h"
#include "artifacts/kernels.h"
#include "artifacts/origin.h"
#include "artifacts/visibility.h"
#include "base/tenant.h"
#include "base/text.h"
#include "image/oci/reference.h"
#include "sandbox/states.h"
#include "template/build_sandbox.h"
#include "template/cache.h"
#include "template/provision.h"
#include "template/steps.h"
#include "template/tags.h"
#include "vmm/cpuid.h"

#define USUAL_DISK_BYTES ((int64_t)(10 * GIB))

/* The network document that a base which is a snapshot passes on to the template, or NULL. */
static json_t *network_of(const struct origin *origin)
{
    return origin->manifest ? origin->manifest->network : NULL;
}

/* Tenants share no cache, or one could see what another has built, and could poison it. */
static struct digest cache_key_of_origin(const struct origin *origin, const char *tenant)
{
    const struct spec *spec = &origin->spec;

    return cache_key(NULL, json_pack("[s*, s, s, o?, s?, s?, O, I, O*]", tenant, spec->image,
                                     spec->image_digest, manifest_layers_json(origin->manifest),
                                     spec->user, spec->cwd, spec->env, (json_int_t)spec->disk_bytes,
                                     network_of(origin)));
}

/* A template's memory contains the kernel and the agent, and loads only into the same VMM. */
static struct digest cache_key_of_template(const struct artifacts *artifacts,
                                           const struct digest *steps, const struct spec *spec,
                                           const json_t *start)
{
    const struct machine *machine = &spec->machine;
    struct error ignored;
    g_autofree char *vmm = program_fingerprint(&machine->ops->program, &ignored);

    return cache_key(steps,
                     json_pack("[O, s, s, o, s, s, i, i, I]", start, spec->kernel_digest,
                               artifacts->agent_digest.hex, json_text(vmm), cpuid_host_digest().hex,
                               accel_name(machine->accel), machine->hardware, machine->cpus,
                               (json_int_t)machine->memory_bytes));
}

/*
 * Returns the manifest of the newest template with this key, unless that is damaged. The caller
 * has a store scope.
 */
static struct manifest *cache_find_template(struct artifacts *artifacts, const struct digest *key)
{
    struct error ignored;
    AUTO_JSON *all = snapshots_list(artifacts, &ignored);
    const json_t *newest = NULL;
    int64_t newest_ms = 0;
    const json_t *snapshot;
    size_t i;

    /* Several templates may match, since a forced build has the same key as the build before. */
    json_array_foreach (all, i, snapshot) {
        AUTO(manifest_freep)
        struct manifest *manifest =
            json_get_text(snapshot, "build")
                ? tags_manifest(artifacts, json_get_text(snapshot, "name"), &ignored)
                : NULL;

        if (manifest && strcmp(manifest->build.key.hex, key->hex) == 0 &&
            manifest->build.made_ms > newest_ms) {
            newest = snapshot;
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

struct builder {
    struct supervisor *supervisor;
    const struct plan *plan;
    struct api_key *api_key; /* NULL for the administrator */
    const struct progress *progress;
    size_t *reached;
    size_t count;        /* the number of steps */
    struct digest *keys; /* the cache keys of the base, and of the state after each step */
    char *base;
    struct origin origin;
    struct build_sandbox sandbox;
};

static void builder_clear(struct builder *builder)
{
    build_sandbox_close(&builder->sandbox);
    origin_clear(&builder->origin);
    g_clear_pointer(&builder->api_key, api_key_free);
    g_free(builder->base);
    g_free(builder->keys);
    cache_trim(builder->supervisor->artifacts);
}

static const json_t *step_at(const struct builder *builder, size_t number)
{
    return json_array_get(builder->plan->steps, number - 1);
}

/*
 * Returns the name of the base image: a local image, unless the plan forces a new download, or else
 * an import from the registry.
 */
static char *find_image(const struct builder *builder, struct error *err)
{
    const struct plan *plan = builder->plan;
    const struct image_request request = { .reference = plan->image,
                                           .login = plan->login,
                                           .api_key = builder->api_key,
                                           .only_for_use = true,
                                           .refresh = plan->force };
    AUTO(reference_clear) struct reference reference = { 0 };
    g_autofree char *origin =
        reference_parse(plan->image, &reference, err) == 0 ? reference_text(&reference) : NULL;

    if (g_strcmp0(origin, "e2bdev/base:latest") == 0)
        return g_strdup(DEFAULT_IMAGE);

    AUTO_JSON *local =
        images_find_for(builder->supervisor->artifacts, builder->api_key, plan->image, err);
    if (local && !(plan->force && origin && g_strcmp0(json_get_text(local, "source"), origin) == 0))
        return g_strdup(json_get_text(local, "name"));

    AUTO_JSON *image =
        image_import(builder->supervisor->artifacts, &request, builder->progress, err);
    return g_strdup(json_get_text(image, "name"));
}

/* Only a build on an image chooses the disk's size, because a snapshot keeps its own. */
static struct spec_request request_for(const struct builder *builder, const char *from)
{
    const struct plan *plan = builder->plan;
    bool sized = from == builder->base && plan->image && plan->free_bytes;

    return (struct spec_request){ .from = from,
                                  .cpus = plan->cpus,
                                  .memory_bytes = plan->memory_bytes,
                                  .disk_bytes = sized ? USUAL_DISK_BYTES + plan->free_bytes : 0,
                                  .boot_disk = true,
                                  .init = INIT_IF_PRESENT };
}

static int resolve(const struct builder *builder, struct origin *out, struct error *err)
{
    STORE_SCOPE(builder->supervisor->artifacts->store);
    const struct spec_request request = request_for(builder, builder->base);

    return origin_resolve(builder->supervisor->artifacts, &request, out, err);
}

static int find_base(struct builder *builder, struct error *err)
{
    const struct plan *plan = builder->plan;
    struct artifacts *artifacts = builder->supervisor->artifacts;

    if (api_keys_require(artifacts, plan->tenant, &builder->api_key, err) < 0 ||
        images_setup(artifacts, false, builder->progress, err) < 0)
        return -1;
    builder->base = plan->parent
                        ? visibility_resolve_source(artifacts, builder->api_key, plan->parent, err)
                        : find_image(builder, err);
    if (!builder->base || resolve(builder, &builder->origin, err) < 0)
        return -1;
    if ((uint64_t)plan->free_bytes > builder->origin.spec.disk_bytes)
        return error_set(err, ERROR_INVALID,
                         "minFreeDiskMb is more than the disk of '%s', whose size a template keeps",
                         builder->base);
    progress_report(builder->progress, "FROM %s", builder->base);

    builder->keys[0] = cache_key_of_origin(&builder->origin, plan->tenant);
    for (size_t i = 1; i <= builder->count; i++) {
        const json_t *step = step_at(builder, i);

        builder->keys[i] =
            cache_key(&builder->keys[i - 1],
                      json_pack("[O, O, s?]", json_object_get(step, "type"),
                                json_object_get(step, "args"), json_get_text(step, "filesHash")));
    }
    return 0;
}

/* Returns how many of the first steps may come from the cache. */
static size_t unforced_steps(const struct builder *builder)
{
    size_t count = 0;

    while (!builder->plan->force && count < builder->count &&
           !json_get_flag(step_at(builder, count + 1), "force"))
        count++;
    return count;
}

/* Returns the last of the first `count` steps whose result is kept as a stage, or 0. */
static size_t last_kept_of(const struct builder *builder, size_t count)
{
    while (count > 0 && !step_is_kept(step_at(builder, count)))
        count--;
    return count;
}

static int open_from(struct builder *builder, const char *from, struct error *err)
{
    const struct spec_request request = request_for(builder, from);

    build_sandbox_close(&builder->sandbox);
    return build_sandbox_open(&builder->sandbox, &request, network_of(&builder->origin),
                              builder->plan->id, err);
}

/* Replaces the build sandbox by one that has the disk as it was after `done` steps. */
static int open_after(struct builder *builder, size_t done, struct error *err)
{
    g_autofree char *stage = cache_stage_name(&builder->keys[done]);
    AUTO(origin_clear) struct origin now = { 0 };

    if (open_from(builder, done ? stage : builder->base, err) < 0 ||
        (!done && resolve(builder, &now, err) < 0))
        return -1;
    /* If the base has changed, the stages would be cached under the keys of the old base. */
    if (!done &&
        strcmp(cache_key_of_origin(&now, builder->plan->tenant).hex, builder->keys[0].hex) != 0)
        return error_set(err, ERROR_CONFLICT, "'%s' was replaced during the build", builder->base);
    return 0;
}

/* Boots a systemd that has been installed since the sandbox started, through the stage `key`. */
static int boot_new_init(struct builder *builder, const struct digest *key, struct error *err)
{
    g_autofree char *stage = cache_stage_name(key);
    struct init_state init;

    if (build_sandbox_ask_init(&builder->sandbox, &init, err) < 0)
        return -1;
    if (init.present == init.started)
        return 0;
    return cache_keep_stage(&builder->sandbox, key, err) < 0 ? -1 : open_from(builder, stage, err);
}

/* Undoes the failed step `number`, and installs the provisions. */
static int provide_before(struct builder *builder, size_t number, unsigned provisions,
                          struct error *err)
{
    size_t kept = last_kept_of(builder, number - 1);
    const struct digest key = cache_key(&builder->keys[kept], json_integer(provisions));

    if (open_after(builder, kept, err) < 0 ||
        provision_install(&builder->sandbox, provisions, err) < 0 ||
        boot_new_init(builder, &key, err) < 0)
        return -1;
    for (size_t i = kept + 1; i < number; i++)
        if (step_run(&builder->sandbox, step_at(builder, i), err) < 0)
            return -1;
    return 0;
}

/* Runs a step, with whatever it turns out to need of what E2B adds to every image. */
static int run_step(struct builder *builder, size_t number, struct error *err)
{
    struct build_sandbox *sandbox = &builder->sandbox;
    const json_t *step = step_at(builder, number);
    bool may_enable = step_kind(step) == STEP_RUN && !provision_docker_is_stranded(sandbox);

    for (unsigned provided = 0; step_run(sandbox, step, err) < 0;) {
        unsigned lacked = provision_lacked(err) & ~provided;
        const struct error failure = *err;

        if (!lacked)
            return -1;
        provided |= lacked;
        if (provide_before(builder, number, provided, err) < 0)
            return error_wrap(err, "%s\nramet could not supply that", failure.message);
    }
    if (may_enable && provision_docker_is_stranded(sandbox))
        return provision_install(sandbox, PROVISION_SYSTEMD, err);
    return 0;
}

static int run_steps(struct builder *builder, struct error *err)
{
    size_t cached = unforced_steps(builder);
    size_t last_kept = last_kept_of(builder, builder->count);

    while (cached > 0 && !cache_has_stage(builder->supervisor->artifacts, &builder->keys[cached]))
        cached--;
    for (size_t i = 1; i <= builder->count; i++) {
        const json_t *step = step_at(builder, i);
        g_autofree char *description = step_describe(step);

        if (i == cached + 1 && open_after(builder, cached, err) < 0)
            return -1;
        *builder->reached = i;
        progress_report(builder->progress, "[%zu/%zu] %s%s", i, builder->count,
                        i <= cached ? "CACHED " : "", description);
        if (i <= cached)
            continue;
        if (run_step(builder, i, err) < 0 ||
            (step_is_kept(step) && cache_keep_stage(&builder->sandbox, &builder->keys[i], err) < 0))
            return error_wrap(err, "step %zu, %s", i, description);
        if (!step_is_kept(step))
            continue;

        /*
         * Boot again at the end, so that the template's memory contains nothing that the steps left
         * in RAM. And boot a systemd that this step has installed, as a later cache hit would.
         */
        struct init_state init;
        if (build_sandbox_ask_init(&builder->sandbox, &init, err) < 0 ||
            ((i == last_kept || init.present != init.started) && open_after(builder, i, err) < 0))
            return -1;
    }
    return cached == builder->count ? open_after(builder, cached, err) : 0;
}

/* A template inherits the start and ready commands of its base, unless the plan has its own. */
static json_t *choose_start(const struct builder *builder)
{
    const struct plan *plan = builder->plan;
    json_t *inherited = builder->origin.manifest ? builder->origin.manifest->build.start : NULL;
    json_t *start =
        !plan->start && json_is_object(inherited) ? json_copy(inherited) : json_object();

    json_object_update_new(start,
                           json_pack("{s:s*, s:s*}", "command", plan->start, "ready", plan->ready));
    return start;
}

static int finish(struct builder *builder, const struct digest *key, json_t *start,
                  struct error *err)
{
    struct build_sandbox *sandbox = &builder->sandbox;
    uint64_t added = 0;

    *builder->reached = builder->count + 1;
    sandbox->personal_cwd =
        builder->plan->personal_cwd && (builder->origin.spec.personal_cwd ||
                                        (!builder->origin.manifest && !builder->origin.spec.cwd));
    if (!sandbox->cwd)
        sandbox->cwd = g_strdup(sandbox->home);
    if (json_object_size(start) > 0)
        json_object_update_missing_new(start,
                                       json_pack("{s:o, s:o}", "user", json_text(sandbox->user),
                                                 "cwd", json_text(sandbox->cwd)));
    if (start_run(sandbox, start, err) < 0)
        return -1;
    progress_report(builder->progress, "taking the snapshot");

    STORE_SCOPE(builder->supervisor->artifacts->store);
    AUTO(manifest_freep)
    struct manifest *manifest =
        build_sandbox_save(sandbox, true, builder->plan->tolerance, &added, err);
    if (!manifest)
        return -1;
    manifest->network = json_incref(network_of(&builder->origin));
    manifest->build = (struct manifest_build){ .id = g_strdup(builder->plan->id),
                                               .key = *key,
                                               .made_ms = clock_wall_ms(),
                                               .start = json_incref(start) };
    return tags_commit(builder->supervisor->artifacts, manifest, builder->plan->names,
                       builder->plan->id, added, err);
}

/*
 * If an earlier build has the same key, gives its result the plan's names and returns 1. Returns 0
 * if there is none to reuse, and -1 on failure.
 */
static int reuse(const struct builder *builder, const struct digest *key, struct error *err)
{
    STORE_SCOPE(builder->supervisor->artifacts->store);
    bool forced = builder->plan->force || unforced_steps(builder) < builder->count;
    AUTO(manifest_freep)
    struct manifest *manifest =
        forced ? NULL : cache_find_template(builder->supervisor->artifacts, key);

    /* The earlier build may have been allowed risks that this build is not. */
    if (!manifest || states_refuse(builder->supervisor, &builder->origin.spec,
                                   manifest->memory.shared, builder->plan->tolerance, err) < 0)
        return 0;
    progress_report(builder->progress, "CACHED: nothing has changed since build %s",
                    manifest->build.id);
    return tags_commit(builder->supervisor->artifacts, manifest, builder->plan->names,
                       builder->plan->id, 0, err) < 0
               ? -1
               : 1;
}

int builder_run(struct supervisor *supervisor, const struct plan *plan,
                const struct progress *progress, size_t *reached, struct error *err)
{
    AUTO(builder_clear)
    struct builder builder = {
        .supervisor = supervisor,
        .plan = plan,
        .progress = progress,
        .reached = reached,
        .count = json_array_size(plan->steps),
        .keys = g_new0(struct digest, json_array_size(plan->steps) + 1),
        .sandbox = { .supervisor = supervisor, .tenant = plan->tenant, .progress = progress },
    };

    *reached = 0;
    if (tags_check(supervisor->artifacts, plan->names, err) < 0 || find_base(&builder, err) < 0)
        return -1;

    AUTO_JSON *start = choose_start(&builder);
    const struct digest key = cache_key_of_template(
        supervisor->artifacts, &builder.keys[builder.count], &builder.origin.spec, start);
    int reused = reuse(&builder, &key, err);
    if (reused != 0)
        return MIN(reused, 0);
    return run_steps(&builder, err) < 0 ? -1 : finish(&builder, &key, start, err);
}
