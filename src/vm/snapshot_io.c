#include "vm/snapshot_io.h"

#include "agent/agent_conn.h"
#include "base/log.h"
#include "proto/protocol.h"
#include "store/chunks.h"
#include "store/disks.h"

static long layer_number(const void *name)
{
    return strtol(*(char *const *)name + strlen(VMM_LAYER_PREFIX), NULL, 10);
}

static int compare_layers(const void *a, const void *b)
{
    return (layer_number(a) > layer_number(b)) - (layer_number(a) < layer_number(b));
}

static int write_layer(struct store *store, int dir, const char *name, struct digest *digest,
                       uint64_t *added, struct error *err)
{
    if (disks_linked(dir, name, digest))
        return 0;

    AUTO(closep) int fd = file_open(dir, name, err);
    return fd < 0 ? -1 : disks_put_layer(store, fd, digest, added, err);
}

static int write_memory(struct store *store, struct capture *capture, json_t *manifest,
                        uint64_t *added, struct error *err)
{
    g_autofree char *build = program_fingerprint(&capture->machine.ops->program, err);
    struct digest memory;
    struct digest devices;
    uint64_t used;

    if (!build || capture_wait(capture, err) < 0 ||
        chunks_store(store, capture->memory, &memory, &used, added, err) < 0 ||
        store_put(store, g_bytes_get_data(capture->devices, NULL),
                  g_bytes_get_size(capture->devices), &devices, added, err) < 0)
        return -1;
    return json_object_update_new(
        manifest, json_pack("{s:s, s:s, s:I, s:i, s:s, s:o, s:O}", "memory", memory.hex, "devices",
                            devices.hex, "memory_used_bytes", (json_int_t)used, "agent_protocol",
                            (int)capture->agent_protocol, "host_cpu", machine_host_cpu().hex,
                            "vmm_build", json_text(build), "shared", capture->shared));
}

json_t *snapshot_io_write(struct store *store, struct capture *capture, const struct spec *spec,
                          bool with_memory, uint64_t *added, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(capture->layers.fd, err);
    json_t *layers = json_array();
    AUTO_JSON *manifest = json_pack("{s:i, s:O, s:o}", "format", MANIFEST_FORMAT, "profile",
                                    spec->document, "layers", layers);
    struct digest digest;

    if (!names)
        return NULL;
    g_ptr_array_sort(names, compare_layers);
    for (guint i = 0; i < names->len; i++) {
        if (write_layer(store, capture->layers.fd, names->pdata[i], &digest, added, err) < 0)
            return NULL;
        json_array_append_new(layers, json_string(digest.hex));
    }
    if (snapshot_io_check_disk(store, manifest, false, err) < 0 ||
        (with_memory && write_memory(store, capture, manifest, added, err) < 0))
        return NULL;
    return TAKE(manifest);
}

int snapshot_io_commit(struct store *store, json_t *manifest, const char *purpose, bool durable,
                       struct digest *id, struct error *err)
{
    json_object_set_new(manifest, "purpose", json_string(purpose));
    return manifest_put(store, manifest, durable, id, err);
}

bool saved_has_memory(const json_t *manifest)
{
    return json_get_text(manifest, "memory");
}

int snapshot_io_check_disk(struct store *store, const json_t *manifest, bool rehash,
                           struct error *err)
{
    AUTO(spec_clear) struct spec spec = { 0 };
    const json_t *layer;
    size_t i;

    if (spec_load(json_object_get(manifest, "profile"), &spec, err) < 0)
        return -1;
    AUTO(closep) int image = disks_open(store, DISK_IMAGE, spec.image_digest, rehash, err);
    if (image < 0)
        return error_wrap(err, "the image");

    json_array_foreach (json_object_get(manifest, "layers"), i, layer) {
        AUTO(closep) int fd = disks_open(store, DISK_LAYER, json_string_value(layer), rehash, err);
        if (fd < 0 || vmm_check_layer(fd, (int)i, spec.disk_bytes, err) < 0)
            return error_wrap(err, "disk layer %zu", i);
    }
    return 0;
}

static int read_memory(struct store *store, const json_t *manifest, struct memory_image *image,
                       GBytes **devices, struct error *err)
{
    int64_t size = json_get_int(json_object_get(manifest, "profile"), "memory_bytes");

    *devices = store_get(store, json_get_text(manifest, "devices"), err);
    if (!*devices)
        return error_wrap(err, "the device state");
    return chunks_load(store, json_get_text(manifest, "memory"), (uint64_t)size, image, err);
}

int snapshot_io_check_memory(struct store *store, const json_t *manifest, struct error *err)
{
    g_autoptr(GBytes) devices = NULL;
    int64_t start_us = clock_monotonic_us();

    if (!saved_has_memory(manifest))
        return 0;
    if (read_memory(store, manifest, NULL, &devices, err) < 0)
        return -1;
    log_info("checked %ld bytes of memory in %.1f ms", json_get_int(manifest, "memory_used_bytes"),
             clock_ms_since(start_us));
    return 0;
}

int snapshot_io_link_disk(const json_t *manifest, int dir, struct error *err)
{
    const json_t *layer;
    size_t i;

    json_array_foreach (json_object_get(manifest, "layers"), i, layer) {
        g_autofree char *name = g_strdup_printf(VMM_LAYER_PREFIX "%zu", i);
        if (disks_link(dir, name, json_string_value(layer), err) < 0)
            return -1;
    }
    return 0;
}

/* The VMM checks its own part when it loads the state. These it would not notice. */
static int check_compatible(const json_t *manifest, const struct machine *machine,
                            struct error *err)
{
    if (agent_check_protocol(json_get_int(manifest, "agent_protocol"), err) < 0)
        return -1;
    if (machine->accel == ACCEL_KVM &&
        g_strcmp0(json_get_text(manifest, "host_cpu"), machine_host_cpu().hex) != 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "its memory was saved on a CPU of another model or with other features");
    return 0;
}

/* A boot snapshot's room was claimed with its sandbox, and to refuse it here would cause a boot. */
static int claim_room(struct store *store, const json_t *manifest, struct reservation *out,
                      struct error *err)
{
    const struct demand demand = { .bytes[RESOURCE_MEMORY] = (uint64_t)MAX(
                                       json_get_int(manifest, "memory_used_bytes"), 0) };

    if (g_str_has_prefix(json_get_text(manifest, "purpose"), "boot:"))
        return 0;
    return reservations_take(store->reservations, demand, "its stored memory", out, err);
}

struct capture *snapshot_io_load(struct store *store, const json_t *manifest, struct error *err)
{
    AUTO(spec_clear) struct spec spec = { 0 };
    AUTO(reservation_release) struct reservation reservation = { 0 };

    if (spec_load(json_object_get(manifest, "profile"), &spec, err) < 0 ||
        check_compatible(manifest, &spec.machine, err) < 0 ||
        claim_room(store, manifest, &reservation, err) < 0)
        return NULL;

    AUTO(capture_unrefp) struct capture *capture = capture_new(&spec.machine, err);
    if (!capture || read_memory(store, manifest, capture->memory, &capture->devices, err) < 0 ||
        memory_image_seal(capture->memory, err) < 0 ||
        scratch_create(&capture->layers, store->home->scratch, err) < 0 ||
        snapshot_io_link_disk(manifest, capture->layers.fd, err) < 0)
        return NULL;
    json_array_extend(capture->shared, json_object_get(manifest, "shared"));
    return TAKE(capture);
}
