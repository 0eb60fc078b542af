#include "artifacts/origin.h"

#include "artifacts/boot_cache.h"
#include "artifacts/build_ids.h"
#include "artifacts/images.h"
#include "artifacts/kernels.h"
#include "artifacts/snapshots.h"
#include "base/tenant.h"
#include "base/text.h"
#include "vm/boot.h"
#include "vm/mounts.h"
#include "vm/snapshot_io.h"

void origin_clear(struct origin *origin)
{
    spec_clear(&origin->spec);
    g_clear_pointer(&origin->manifest, manifest_free);
    g_free(origin->snapshot);
    g_free(origin->purpose);
    json_decref(origin->mark);
}

static int refuse_snapshot(struct artifacts *artifacts, const struct origin *origin,
                           struct error *err)
{
    const char *name = origin->snapshot;
    g_autofree char *command = g_strdup_printf("ramet create --from %s --boot-disk", name);

    error_wrap(err, "snapshot '%s' cannot be used", name);
    return snapshots_refuse_memory(artifacts, origin->manifest, command, err);
}

/* Sets `*asked` to the snapshot's value. Fails if the request asked for a different value. */
static int keep_size(const char *what, int64_t *asked, int64_t saved, int64_t unit,
                     struct error *err)
{
    g_autofree char *text = unit == 1 ? g_strdup_printf("%ld", saved) : text_size((uint64_t)saved);

    if (*asked && (*asked + unit - 1) / unit * unit != saved)
        return error_set(err, ERROR_INVALID, "a snapshot keeps its %s, and this one has %s", what,
                         text);
    *asked = saved;
    return 0;
}

static bool has_kvm(const struct spec_request *request)
{
    struct machine machine;
    struct error ignored;

    return machine_choose("auto", request->accel, 1, &machine, &ignored) == 0 &&
           machine.accel == ACCEL_KVM;
}

static int resolve_memory(struct artifacts *artifacts, struct spec_request *request,
                          const struct spec *saved, const json_t *image, struct origin *out,
                          struct error *err)
{
    AUTO_JSON *kernel =
        json_pack("{s:s, s:s, s:s*, s:i}", "name", saved->kernel, "digest", saved->kernel_digest,
                  "modules_digest", saved->modules_digest, "hardware", saved->machine.hardware);
    const struct machine *now = &out->spec.machine;

    if (request->kernel && strcmp(request->kernel, saved->kernel) != 0)
        return error_set(err, ERROR_INVALID, "a snapshot keeps its kernel, and this one has %s",
                         saved->kernel);
    if (machine_is_automatic(request->vmm) && (!saved->machine.ops->needs_kvm || has_kvm(request)))
        request->vmm = saved->machine.ops->name;

    if (!request->init != !saved->init)
        return error_set(err, ERROR_INVALID, "the memory of '%s' runs %s; add --boot-disk",
                         request->from, saved->init ? "systemd" : "no init system");
    request->mounts_bytes = saved->machine.pmem_bytes[PMEM_MOUNTS];
    request->no_runtime_hooks |= !saved->runtime_hooks;
    if (keep_size("vCPUs", &request->cpus, saved->machine.cpus, 1, err) < 0 ||
        keep_size("memory size", &request->memory_bytes, (int64_t)saved->machine.memory_bytes, MIB,
                  err) < 0 ||
        spec_build(request, image, kernel, &out->spec, err) < 0)
        return -1;
    if (now->hardware < VMM_HARDWARE_OLDEST || now->hardware > VMM_HARDWARE_VERSION)
        error_set(err, ERROR_UNSUPPORTED,
                  "its memory needs virtual hardware version %d, and this ramet has %d to %d",
                  now->hardware, VMM_HARDWARE_OLDEST, VMM_HARDWARE_VERSION);
    else if (now->ops != saved->machine.ops || now->accel != saved->machine.accel)
        error_set(err, ERROR_UNSUPPORTED,
                  "its memory loads only into the VMM that saved it, so it needs RAMET_VMM=%s and "
                  "RAMET_ACCEL=%s",
                  saved->machine.ops->name, accel_name(saved->machine.accel));
    else
        return 0;
    return refuse_snapshot(artifacts, out, err);
}

static int open_snapshot(struct artifacts *artifacts, const json_t *row, struct origin *out,
                         struct spec *saved, struct error *err)
{
    out->snapshot = g_strdup(json_get_text(row, "name"));
    g_strlcpy(out->manifest_id.hex, json_get_text(row, "manifest"), sizeof(out->manifest_id.hex));
    out->purpose = snapshots_purpose(out->snapshot);
    out->mark = json_incref(snapshots_mark(row));
    out->manifest = manifest_get(artifacts->store, out->manifest_id.hex, out->purpose, err);
    if (out->manifest && spec_load(out->manifest->spec, saved, err) == 0)
        return 0;
    refuse_snapshot(artifacts, out, err);
    return -1;
}

/* Returns the snapshot's mounts, but for those that `wanted` covers, and then `wanted`. */
static json_t *join_mounts(const json_t *saved, json_t *wanted)
{
    json_t *mounts = json_array();
    json_t *mount;
    size_t i;

    json_array_foreach (saved, i, mount) {
        g_autofree char *folder = g_strconcat(json_get_text(mount, "path"), "/", NULL);
        bool covered = false;

        for (size_t j = 0; j < json_array_size(wanted); j++) {
            g_autofree char *above =
                g_strconcat(json_get_text(json_array_get(wanted, j), "path"), "/", NULL);

            covered |= g_str_has_prefix(folder, above);
        }
        if (!covered)
            json_array_append(mounts, mount);
    }
    json_array_extend(mounts, wanted);
    return mounts;
}

static int resolve_snapshot(struct artifacts *artifacts, struct spec_request request,
                            const json_t *row, struct origin *out, struct error *err)
{
    AUTO(spec_clear) struct spec saved = { 0 };

    request.from = json_get_text(row, "name");
    if (open_snapshot(artifacts, row, out, &saved, err) < 0 ||
        keep_size("disk size", &request.disk_bytes, (int64_t)saved.disk_bytes, MIB, err) < 0)
        return -1;

    AUTO_JSON *image =
        json_pack("{s:O*, s:s, s:s, s:s?, s:s?, s:O, s:O*, s:b}", "device_bytes",
                  json_object_get(saved.document, "image_bytes"), "name", saved.image, "digest",
                  saved.image_digest, "user", saved.user, "cwd", saved.cwd, "env", saved.env,
                  "config", saved.image_config, "personal_cwd", saved.personal_cwd);
    if (!request.init && !request.no_init)
        request.init = saved.init;
    out->resumes = manifest_has_memory(out->manifest) && !request.boot_disk;
    /* Saved memory has no device for new mounts. A template's start command can run again. */
    if (out->resumes &&
        (json_array_size(request.mounts) > 0 || (request.mounts_bytes && !saved.mounts))) {
        if (!out->manifest->build.id)
            return error_set(
                err, ERROR_INVALID,
                "the memory of '%s' cannot be given volumes or folders; add --boot-disk",
                request.from);
        out->resumes = false;
        out->restarts = true;
        request.cpus = request.cpus ? request.cpus : saved.machine.cpus;
        request.memory_bytes =
            request.memory_bytes ? request.memory_bytes : (int64_t)saved.machine.memory_bytes;
    }

    AUTO_JSON *mounts = request.mounts = join_mounts(saved.mounts, request.mounts);
    if (mounts_check(mounts, err) < 0)
        return -1;
    if (out->resumes)
        return resolve_memory(artifacts, &request, &saved, image, out, err);

    AUTO_JSON *kernel = kernels_find_bootable(artifacts, request.kernel, err);
    return kernel ? spec_build(&request, image, kernel, &out->spec, err) : -1;
}

struct digest origin_disk_id(const struct manifest *manifest)
{
    return digest_of(manifest->layers, manifest->layer_count * sizeof(manifest->layers[0]));
}

/* A name can be given to another snapshot later, so a diff needs more than `from`. */
static int note_disk(struct origin *origin)
{
    json_t *id = json_string(origin_disk_id(origin->manifest).hex);

    origin->spec.from_disk = json_string_value(id);
    return json_object_set_new(origin->spec.document, "from_disk", id);
}

static int explain_missing(struct artifacts *artifacts, const char *name, struct error *err)
{
    g_auto(GStrv) parts = g_strsplit(name, ":", 2);
    AUTO_JSON *tags = parts[0] ? snapshots_find_tags(artifacts, parts[0], err) : NULL;
    const char *tag = parts[0] && parts[1] ? parts[1] : "default";
    const char *shown = tenant_unqualified(name);
    bool interpreter = strcmp(shown, INTERPRETER_TEMPLATE) == 0;

    if (interpreter || strcmp(shown, DOCKER_TEMPLATE) == 0)
        return error_set(err, ERROR_NOT_FOUND,
                         "the template %s has not been built; run: ramet setup --%s", shown,
                         interpreter ? "code-interpreter" : "docker");
    /* Harbor waits for a build if it reads "does not exist". */
    if (g_uuid_string_is_valid(tag))
        return error_set(
            err, ERROR_NOT_FOUND,
            "build %s does not exist for template '%.128s'; a build's id works once it "
            "is ready, and while a tag names its result",
            tag, parts[0]);
    if (json_array_size(tags) > 0)
        return error_set(err, ERROR_NOT_FOUND,
                         "tag '%.128s' does not exist for template '%s'; see: ramet snapshot ls",
                         tag, parts[0]);
    return error_set(err, ERROR_NOT_FOUND,
                     "there is no image or snapshot named '%s'; a registry's image needs "
                     "`ramet image import` or --pull",
                     name);
}

int origin_resolve(struct artifacts *artifacts, const struct spec_request *request,
                   struct origin *out, struct error *err)
{
    /* A request that is wrong in itself must not first cost a minute of setup. */
    if (spec_check(request, err) < 0)
        return -1;

    AUTO_JSON *row = build_ids_resolve(artifacts, request->from, err);
    if (row)
        return resolve_snapshot(artifacts, *request, row, out, err) < 0 ? -1 : note_disk(out);
    if (err->kind == ERROR_UNAVAILABLE)
        return -1;

    AUTO_JSON *image = images_find(artifacts, request->from, err);
    if (!image && err->kind == ERROR_NOT_FOUND)
        return explain_missing(artifacts, request->from, err);
    if (image && strcmp(request->from, DEFAULT_IMAGE) == 0)
        json_object_set_new(image, "personal_cwd", json_true());

    AUTO_JSON *kernel = image ? kernels_find_bootable(artifacts, request->kernel, err) : NULL;
    return kernel ? spec_build(request, image, kernel, &out->spec, err) : -1;
}

/* Returns the first thing that keeps a sandbox with `own` from running what `saved` stored. */
static const char *difference(const struct spec *own, const struct spec *saved, bool with_memory)
{
    const struct machine *a = &own->machine;
    const struct machine *b = &saved->machine;
    const struct {
        const char *what;
        bool differs;
        bool for_disk;
    } parts[] = {
        { "image", strcmp(own->image_digest, saved->image_digest) != 0, true },
        { "disk size", own->disk_bytes != saved->disk_bytes, true },
        { "set of volumes and folders",
          saved->mounts ? !json_equal(own->mounts, saved->mounts)
                        : own->mounts && (with_memory || mounts_write_to_volume(own->mounts)),
          true },
        { "memory size", a->memory_bytes != b->memory_bytes, false },
        { "number of vCPUs", a->cpus != b->cpus, false },
        { "kernel",
          strcmp(own->kernel_digest, saved->kernel_digest) != 0 ||
              g_strcmp0(own->modules_digest, saved->modules_digest) != 0,
          false },
        { "VMM, accelerator or virtual hardware",
          a->ops != b->ops || a->accel != b->accel || a->hardware != b->hardware, false },
        { "init system", !own->init != !saved->init, false },
        { "setting for runtime hooks", own->runtime_hooks != saved->runtime_hooks, false },
    };

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i].differs && (with_memory || parts[i].for_disk))
            return parts[i].what;
    return NULL;
}

int origin_resolve_for(struct artifacts *artifacts, const char *snapshot, const struct spec *spec,
                       struct origin *out, struct error *err)
{
    AUTO(spec_clear) struct spec saved = { 0 };
    AUTO_JSON *row = build_ids_resolve(artifacts, snapshot, err);

    if (!row || open_snapshot(artifacts, row, out, &saved, err) < 0)
        return -1;
    out->resumes = manifest_has_memory(out->manifest);
    spec_copy(spec, &out->spec);

    const char *what = difference(spec, &saved, out->resumes);
    if (what)
        return error_set(err, ERROR_CONFLICT,
                         "snapshot '%s' has another %s than the sandbox; start a new sandbox with: "
                         "ramet create --from %s",
                         out->snapshot, what, out->snapshot);
    return 0;
}

/* Booting again would not repair damage to the stage or the image. */
static int check_bootable(struct artifacts *artifacts, const struct origin *origin,
                          struct error *err)
{
    if (origin->manifest &&
        snapshot_io_check_disk(artifacts->store, origin->manifest, false, err) < 0)
        return refuse_snapshot(artifacts, origin, err);

    AUTO(site_close_images) struct vm_site images;
    return site_open_all(artifacts->store, &origin->spec, &images, err);
}

struct capture *origin_begin_capture(struct artifacts *artifacts, const struct origin *origin,
                                     struct origin_result *result, struct error *err)
{
    const struct boot_request boot = { .spec = &origin->spec, .stage = origin->manifest };

    if (origin->resumes) {
        struct capture *capture = memory_cache_begin(artifacts->memory_cache,
                                                     origin->manifest_id.hex, origin->purpose, err);
        if (!capture)
            refuse_snapshot(artifacts, origin, err);
        return capture;
    }

    AUTO(capture_unrefp) struct capture *stored = boot_cache_begin(artifacts, &boot, err);
    if (check_bootable(artifacts, origin, err) < 0) {
        if (stored)
            capture_wait(stored, &(struct error){ 0 });
        return NULL;
    }
    return stored ? TAKE(stored)
                  : boot_cache_get(artifacts, &boot, &result->booted, result->notes, err);
}

struct capture *origin_replace_capture(struct artifacts *artifacts, const struct origin *origin,
                                       struct capture *unusable, struct origin_result *result,
                                       struct error *err)
{
    /* Damage takes the place of the VMM's error. The boot cache then finds that damage itself. */
    bool damaged = capture_wait(unusable, err) < 0;
    g_autofree char *why = g_strdup(err->message);
    const struct boot_request boot = {
        .spec = &origin->spec,
        .stage = origin->manifest,
        .unusable = damaged ? NULL : unusable->manifest_id.hex,
        .why_unusable = why,
    };

    if (origin->resumes) {
        refuse_snapshot(artifacts, origin, err);
        return NULL;
    }
    if (check_bootable(artifacts, origin, err) < 0)
        return NULL;
    return boot_cache_get(artifacts, &boot, &result->booted, result->notes, err);
}

struct capture *origin_capture(struct artifacts *artifacts, const struct origin *origin,
                               struct origin_result *result, struct error *err)
{
    AUTO(capture_unrefp)
    struct capture *capture = origin_begin_capture(artifacts, origin, result, err);

    if (!capture || capture_wait(capture, err) == 0)
        return TAKE(capture);
    return origin_replace_capture(artifacts, origin, capture, result, err);
}
