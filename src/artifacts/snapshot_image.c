/*
 * A guest has written the disk, so only a guest's kernel may mount it. That guest is no sandbox: it
 * has no network and no reseal, and runs nothing of the image's, which could change the disk.
 */
#include "artifacts/snapshot_image.h"

#include "agent/authority.h"
#include "artifacts/guest_layer.h"
#include "artifacts/kernels.h"
#include "artifacts/snapshots.h"
#include "image/oci/budget.h"
#include "image/oci/tar.h"
#include "vm/snapshot_io.h"

#define READER_MEMORY_BYTES (384 * MIB)

struct booted_vm *snapshot_image_boot(struct store *store, const struct origin *origin,
                                      struct reservation *reservation, struct error *err)
{
    const struct demand demand = { .bytes[RESOURCE_MEMORY] = READER_MEMORY_BYTES };

    return reservations_take(store->reservations, demand, "a VM to read it", reservation, err) < 0
               ? NULL
               : boot_stage(store, &origin->spec, origin->manifest, err);
}

static int read_changes(struct store *store, const struct origin *origin, struct budget *budget,
                        struct blob *layer, struct error *err)
{
    AUTO(reservation_release) struct reservation reservation = { 0 };

    if (snapshot_io_check_disk(store, origin->manifest, true, err) < 0)
        return -1;

    AUTO(booted_vm_freep)
    struct booted_vm *booted = snapshot_image_boot(store, origin, &reservation, err);
    if (!booted || authority_remove(booted->vm.agent, err) < 0)
        return -1;

    const struct guest_layer_request request = { .argv = (const char *[]){ "oci-layer", NULL } };
    return guest_layer_receive(booted->vm.agent, &request, budget, layer, err) < 0
               ? vm_explain(&booted->vm, err)
               : 0;
}

/* The disk may have taken over the guest that read it, and other programs will unpack the layer. */
static int check_names(const struct blob *layer, struct budget *budget, struct error *err)
{
    AUTO(unpacker_freep)
    struct unpacker *unpacker = unpack_open(UNPACK_LISTING, layer, budget->hangup_fd, err);
    struct unpacked_entry entry;
    int found = -1;

    while (unpacker && (found = unpack_next(unpacker, &entry, err)) > 0) {
        g_autofree char *path = tar_clean_path(entry.path);
        g_autofree char *target = tar_clean_path(entry.hard_link ? entry.hard_link : "");

        if (!path || !target || entry.is_compressed)
            return error_set(err, ERROR_DAMAGED, "the guest sent a malformed layer");
        if (budget_take_entry(budget, 0, err) < 0)
            return -1;
    }
    return found;
}

/* A spec has only the commands of its image's configuration. The image's row has the rest. */
static json_t *row_of(struct artifacts *artifacts, const struct spec *spec, struct error *err)
{
    static const char *const commands[] = { "Entrypoint", "Cmd", "Healthcheck" };
    AUTO_JSON *image = catalog_get(artifacts->catalog, CATALOG_IMAGES, spec->image, err);

    if (!image && err->kind != ERROR_NOT_FOUND)
        return NULL;

    json_t *config = json_object();
    if (g_strcmp0(json_get_text(image, "digest"), spec->image_digest) == 0)
        json_object_update(config, json_object_get(image, "config"));
    for (size_t i = 0; spec->image_config && i < COUNT_OF(commands); i++)
        json_object_del(config, commands[i]);
    json_object_update(config, spec->image_config);
    return json_pack("{s:s, s:s?, s:s?, s:O, s:o}", "digest", spec->image_digest, "user",
                     spec->user, "cwd", spec->cwd, "env", spec->env, "config", config);
}

/* The snapshot's own kernel is preferred, since each kernel has its own /lib/modules on a disk. */
int snapshot_image_resolve(struct artifacts *artifacts, const char *name, struct origin *out,
                           struct error *err)
{
    AUTO_JSON *row = snapshots_find(artifacts, name, err);
    const char *own = json_get_text(json_object_get(row, "summary"), "kernel");
    AUTO_JSON *kernel = own ? kernels_find_bootable(artifacts, own, err) : NULL;
    const struct spec_request request = { .from = name,
                                          .kernel = kernel ? own : NULL,
                                          .memory_bytes = READER_MEMORY_BYTES,
                                          .boot_disk = true,
                                          .no_init = true };

    if (!row || origin_resolve(artifacts, &request, out, err) < 0)
        return -1;
    return out->manifest
               ? 0
               : error_set(err, ERROR_NOT_FOUND, "snapshot '%s' has just been removed", name);
}

int snapshot_image_export(struct artifacts *artifacts, const char *name, struct export export,
                          struct error *err)
{
    STORE_SCOPE(artifacts->store);
    struct budget budget = { .store = artifacts->store,
                             .scratch = artifacts->home->scratch,
                             .hangup_fd = export.hangup_fd };
    AUTO(origin_clear) struct origin origin = { 0 };
    AUTO(blob_close) struct blob changes = BLOB_NONE;
    AUTO_JSON *row = snapshot_image_resolve(artifacts, name, &origin, err) < 0
                         ? NULL
                         : row_of(artifacts, &origin.spec, err);

    if (!row)
        return -1;
    if (read_changes(artifacts->store, &origin, &budget, &changes, err) < 0 ||
        check_names(&changes, &budget, err) < 0)
        return error_wrap(err, "the disk of snapshot '%s'", name);
    export.row = row;
    export.changes = &changes;
    return images_export(artifacts, export, err);
}
