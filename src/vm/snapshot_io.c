#include "vm/snapshot_io.h"

#include "agent/agent_conn.h"
#include "base/log.h"
#include "proto/protocol.h"
#include "store/chunks.h"
#include "store/disks.h"
#include "store/layered.h"
#include "vm/requirements.h"

static long layer_number(const void *name)
{
    return strtol(*(char *const *)name + strlen(VMM_LAYER_PREFIX), NULL, 10);
}

static int compare_layers(const void *a, const void *b)
{
    return (layer_number(a) > layer_number(b)) - (layer_number(a) < layer_number(b));
}

static int write_layer(struct store *store, int dir, const char *name, bool is_final,
                       struct digest *digest, uint64_t *added, struct error *err)
{
    if (disks_linked(dir, name, digest))
        return 0;

    AUTO(closep) int fd = file_open(dir, name, err);
    return fd < 0 ? -1 : disks_put_layer(store, fd, is_final, digest, added, err);
}

static int write_memory(struct store *store, struct capture *capture,
                        struct manifest_memory *memory, uint64_t *added, struct error *err)
{
    const struct requirements required = requirements_here(&capture->machine);

    *memory = (struct manifest_memory){
        .agent_protocol = capture->agent_protocol,
        .vmm_build = program_fingerprint(&capture->machine.ops->program, err),
        .shared = json_incref(capture->shared),
        .origins = capture->in_place ? json_array() : NULL,
    };
    requirements_store(&required, memory);

    AUTO(object_writer_freep) struct object_writer *writer = object_writer_new(store);
    if (!memory->vmm_build || capture_wait(capture, err) < 0 ||
        chunks_store(writer, capture->memory, &memory->index, &memory->used_bytes, memory->origins,
                     err) < 0 ||
        object_writer_put(writer, g_bytes_get_data(capture->devices, NULL),
                          g_bytes_get_size(capture->devices), &memory->devices, err) < 0)
        return -1;
    return object_writer_finish(writer, added, err);
}

struct manifest *snapshot_io_write(struct store *store, struct capture *capture,
                                   const struct spec *spec, bool with_memory, uint64_t *added,
                                   struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(capture->layers.fd, err);
    AUTO(manifest_freep) struct manifest *manifest = manifest_new(spec->document);

    store_pin(spec->kernel_digest);
    if (!names)
        return NULL;
    if (names->len > MANIFEST_MAX_LAYERS) {
        error_set(err, ERROR_LIMIT, "its disk has %u layers, and a snapshot can have %d",
                  names->len, MANIFEST_MAX_LAYERS);
        return NULL;
    }
    g_ptr_array_sort(names, compare_layers);
    manifest->layer_count = names->len;
    for (guint i = 0; i < names->len; i++) {
        /* A halted VM goes on with its top layer if it cannot be stored. */
        bool is_final = i + 1 < names->len || !capture->in_place;

        if (write_layer(store, capture->layers.fd, names->pdata[i], is_final, &manifest->layers[i],
                        added, err) < 0)
            return NULL;
    }
    if (snapshot_io_check_disk(store, manifest, false, err) < 0 ||
        (with_memory && write_memory(store, capture, &manifest->memory, added, err) < 0))
        return NULL;
    return TAKE(manifest);
}

int snapshot_io_commit(struct store *store, struct manifest *manifest, const char *purpose,
                       bool durable, struct digest *id, struct error *err)
{
    manifest_set_purpose(manifest, purpose);
    return manifest_put(store, manifest, durable, id, err);
}

/* The modules are not part of the disk, but a start checks them next. */
static void check_files_ahead(struct store *store, const struct manifest *manifest)
{
    struct disk disks[MANIFEST_MAX_LAYERS + 2] = { { DISK_IMAGE, manifest->image.hex } };
    size_t count = 1;

    if (manifest->modules.hex[0])
        disks[count++] = (struct disk){ DISK_IMAGE, manifest->modules.hex };
    for (size_t i = 0; i < manifest->layer_count; i++)
        disks[count++] = (struct disk){ DISK_LAYER, manifest->layers[i].hex };
    disks_check_ahead(store, disks, count);
}

int snapshot_io_check_disk(struct store *store, const struct manifest *manifest, bool rehash,
                           struct error *err)
{
    AUTO(spec_clear) struct spec spec = { 0 };

    if (spec_load(manifest->spec, &spec, err) < 0)
        return -1;
    AUTO(image_files_unrefp)
    struct image_files *image = image_files_open(store, spec.image_digest, rehash, err);
    if (!image)
        return error_wrap(err, "the image");
    for (size_t i = 0; manifest_mount(manifest, i); i++) {
        AUTO(image_files_unrefp)
        struct image_files *files =
            image_files_open(store, manifest_mount(manifest, i), rehash, err);
        if (!files)
            return error_wrap(err, "what is mounted at %s",
                              json_get_text(json_array_get(spec.mounts, i), "path"));
    }

    for (size_t i = 0; i < manifest->layer_count; i++) {
        AUTO(closep) int fd = disks_open(store, DISK_LAYER, manifest->layers[i].hex, rehash, err);
        if (fd < 0 || vmm_check_layer(fd, (int)i, spec.disk_bytes, err) < 0)
            return error_wrap(err, "disk layer %zu", i);
    }
    return 0;
}

static GBytes *read_devices(struct store *store, const struct manifest *manifest, struct error *err)
{
    GBytes *devices = objects_get(store, manifest->memory.devices.hex, err);

    if (!devices)
        error_wrap(err, "the device state");
    return devices;
}

int snapshot_io_check_memory(struct store *store, const struct manifest *manifest,
                             struct error *err)
{
    AUTO(spec_clear) struct spec spec = { 0 };
    g_autoptr(GBytes) devices = NULL;
    int64_t start_us = clock_monotonic_us();

    if (!manifest_has_memory(manifest))
        return 0;
    if (manifest_needs_modules(manifest)) {
        AUTO(closep) int modules = disks_open(store, DISK_IMAGE, manifest->modules.hex, true, err);

        if (modules < 0)
            return error_wrap(err, "the kernel's modules");
    }
    devices = read_devices(store, manifest, err);
    if (!devices || spec_load(manifest->spec, &spec, err) < 0 ||
        chunks_load(store, manifest->memory.index.hex, machine_ram_bytes(&spec.machine), NULL,
                    err) < 0)
        return -1;
    log_info("checked %lu bytes of memory in %.1f ms", manifest->memory.used_bytes,
             clock_ms_since(start_us));
    return 0;
}

int snapshot_io_link_disk(const struct manifest *manifest, int dir, struct error *err)
{
    for (size_t i = 0; i < manifest->layer_count; i++) {
        g_autofree char *name = g_strdup_printf(VMM_LAYER_PREFIX "%zu", i);
        if (disks_link(dir, name, manifest->layers[i].hex, err) < 0)
            return -1;
    }
    return 0;
}

/* Checks that this host can continue the memory, and tells `machine` which VMM binary it needs. */
static int check_compatible(const struct manifest *manifest, struct machine *machine,
                            struct error *err)
{
    const struct requirements required = requirements_of(&manifest->memory);

    machine->snapshot_version = required.snapshot_version;
    machine->binary_bytes = program_fingerprint_bytes(manifest->memory.vmm_build);
    if (agent_check_protocol(manifest->memory.agent_protocol, err) < 0)
        return -1;
    return requirements_check(&required, machine, err);
}

/*
 * A boot snapshot needs no reservation: its sandbox's reservation covers it, and a refusal here
 * would only cause a boot.
 */
static int reserve_memory(struct store *store, const struct manifest *manifest,
                          struct reservation *out, struct error *err)
{
    const struct demand demand = { .bytes[RESOURCE_MEMORY] = manifest->memory.used_bytes };

    if (g_str_has_prefix(manifest->purpose, "boot:"))
        return 0;
    return reservations_take(store->reservations, demand, "its stored memory", out, err);
}

struct load {
    struct store *store;
    struct digest id;
    struct digest index;
    uint64_t used_bytes;
    char *purpose;
    json_t *origins; /* NULL if the memory is to be one file */
    struct reservation reservation;
};

static void load_free(struct load *load)
{
    reservation_release(&load->reservation);
    json_decref(load->origins);
    g_free(load->purpose);
    g_free(load);
}

DEFINE_CLEANUP(struct load *, load_free)

static int load_memory(struct capture *capture, void *data, struct error *err)
{
    AUTO(load_freep) struct load *load = data;
    int64_t start_us = clock_monotonic_us();

    /* A cluster finds the chunks that this node lacks through the manifests of the scope. */
    STORE_SCOPE(load->store);
    if (store_need(load->store, STORED_MANIFEST, load->id.hex, err) < 0)
        return -1;

    if (chunks_load_sharing(load->store, load->index.hex, load->origins, capture->memory, err) < 0)
        return -1;
    log_info("checked and loaded %lu bytes of memory for %s in %.1f ms", load->used_bytes,
             load->purpose, clock_ms_since(start_us));
    return 0;
}

static struct capture *begin_memory(struct store *store, const struct manifest *manifest,
                                    const char *id, struct error *err)
{
    AUTO(spec_clear) struct spec spec = { 0 };
    AUTO(load_freep) struct load *load = g_new(struct load, 1);

    *load = (struct load){ .store = store,
                           .id = digest_from_text(id),
                           .index = manifest->memory.index,
                           .used_bytes = manifest->memory.used_bytes,
                           .purpose = g_strdup(manifest->purpose) };
    if (spec_load(manifest->spec, &spec, err) < 0 ||
        check_compatible(manifest, &spec.machine, err) < 0 ||
        reserve_memory(store, manifest, &load->reservation, err) < 0)
        return NULL;

    AUTO(capture_unrefp) struct capture *capture = capture_new(&spec.machine, err);
    if (!capture || !(capture->devices = read_devices(store, manifest, err)))
        return NULL;
    json_array_extend(capture->shared, manifest->memory.shared);
    capture->agent_protocol = (uint32_t)manifest->memory.agent_protocol;
    /* A snapshot's sandboxes share its memory through the memory cache. */
    if (g_str_has_prefix(manifest->purpose, "paused:") && spec.machine.ops->has_mapper())
        load->origins = json_incref(manifest->memory.origins);
    capture_fill(capture, load_memory, TAKE(load));
    return TAKE(capture);
}

struct capture *snapshot_io_begin_load(struct store *store, const struct manifest *manifest,
                                       const char *id, struct error *err)
{
    AUTO(capture_unrefp) struct capture *capture = begin_memory(store, manifest, id, err);

    /* Damage to the disk is reported first, because it also rules out a boot. */
    struct error disk;
    check_files_ahead(store, manifest);
    if (snapshot_io_check_disk(store, manifest, false, &disk) < 0) {
        *err = disk;
        return NULL;
    }
    if (!capture || scratch_create(&capture->layers, store->home->scratch, err) < 0 ||
        snapshot_io_link_disk(manifest, capture->layers.fd, err) < 0)
        return NULL;
    return TAKE(capture);
}

struct capture *snapshot_io_load(struct store *store, const struct manifest *manifest,
                                 const char *id, struct error *err)
{
    AUTO(capture_unrefp) struct capture *capture = snapshot_io_begin_load(store, manifest, id, err);

    return !capture || capture_wait(capture, err) < 0 ? NULL : TAKE(capture);
}
