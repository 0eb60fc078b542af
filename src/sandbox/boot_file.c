#include "sandbox/boot_file.h"

#include "base/digest.h"
#include "base/io.h"
#include "proto/frame.h"

#define MANIFEST "manifest.json"
#define DEVICES "devices"
#define MEMORY "memory" /* records of u64 offset, u32 size, data */

enum {
    RECORD_HEADER_BYTES = 12,
    RECORD_MAX_BYTES = 1024 * 1024,
    SMALL_FILE_MAX_BYTES = 16 * 1024 * 1024,
};

static int save_memory(const struct capture *capture, struct digest *digest, struct error *err)
{
    AUTO(closep) int fd = file_create(capture->layers.fd, MEMORY, err);
    AUTO(writer_clear) struct writer record = { 0 };
    blake3_hasher hasher;

    if (fd < 0)
        return -1;
    blake3_hasher_init(&hasher);
    for (uint64_t at = 0, end; memory_image_next_run(capture->memory, &at, &end); at = end) {
        end = MIN(end, at + RECORD_MAX_BYTES);
        record.size = 0;
        put_u64(&record, at);
        put_u32(&record, (uint32_t)(end - at));
        if (io_pread_all(memory_image_fd(capture->memory), writer_extend(&record, end - at),
                         end - at, (off_t)at) < 0 ||
            io_write_all(fd, record.data, record.size) < 0)
            return error_sys(err, errno, "write " MEMORY);
        blake3_hasher_update(&hasher, record.data, record.size);
    }
    *digest = digest_finish(&hasher);
    return 0;
}

static int digest_layer(int dir, const char *name, struct digest *digest, struct error *err)
{
    AUTO(closep) int fd = file_open(dir, name, err);

    return fd < 0 ? -1 : digest_sparse_file(fd, digest, err);
}

int boot_file_save(struct capture *capture, struct error *err)
{
    int dir = capture->layers.fd;
    g_autoptr(GPtrArray) names = dir_list(dir, err);
    AUTO_JSON *layers = json_object();
    gsize size;
    const void *devices = g_bytes_get_data(capture->devices, &size);
    struct digest digest;

    if (!names || capture_wait(capture, err) < 0)
        return -1;
    for (guint i = 0; i < names->len; i++) {
        if (digest_layer(dir, names->pdata[i], &digest, err) < 0)
            return -1;
        json_object_set_new(layers, names->pdata[i], json_string(digest.hex));
    }
    if (save_memory(capture, &digest, err) < 0 ||
        file_write(dir, DEVICES, devices, size, false, err) < 0)
        return -1;

    /* Nothing is synced: what a power cut damages fails its check, and is built again. */
    AUTO_JSON *manifest = json_pack("{s:s, s:s, s:O}", MEMORY, digest.hex, DEVICES,
                                    digest_of(devices, size).hex, "layers", layers);
    g_autofree char *text = json_encode(manifest, 0);
    return file_write(dir, MANIFEST, text, strlen(text), false, err);
}

static int expect(const json_t *digests, const char *part, struct digest found, struct error *err)
{
    if (g_strcmp0(json_get_text(digests, part), found.hex) != 0)
        return error_set(err, ERROR_INTERNAL, "%s does not match its digest", part);
    return 0;
}

/* The bytes that are hashed are the bytes that go into the image: the file is read only once. */
static int load_memory(struct capture *capture, const json_t *manifest, struct error *err)
{
    AUTO(closep) int fd = file_open(capture->layers.fd, MEMORY, err);
    g_autofree uint8_t *record = g_malloc(RECORD_HEADER_BYTES + RECORD_MAX_BYTES);
    uint8_t *data = record + RECORD_HEADER_BYTES;
    blake3_hasher hasher;

    if (fd < 0)
        return -1;
    blake3_hasher_init(&hasher);
    while (io_read_all(fd, record, RECORD_HEADER_BYTES) == RECORD_HEADER_BYTES) {
        struct reader header = { .data = record, .size = RECORD_HEADER_BYTES };
        uint64_t offset = get_u64(&header);
        size_t size = get_u32(&header);

        if (size > RECORD_MAX_BYTES || io_read_all(fd, data, size) != (ssize_t)size)
            return error_set(err, ERROR_INTERNAL, MEMORY " is truncated or malformed");
        blake3_hasher_update(&hasher, record, RECORD_HEADER_BYTES + size);
        if (memory_image_write(capture->memory, offset, data, size, err) < 0)
            return error_wrap(err, MEMORY);
    }
    if (expect(manifest, MEMORY, digest_finish(&hasher), err) < 0)
        return -1;
    return memory_image_seal(capture->memory, err);
}

static int load(struct capture *capture, struct error *err)
{
    int dir = capture->layers.fd;
    g_autoptr(GBytes) text = file_read(dir, MANIFEST, SMALL_FILE_MAX_BYTES, err);
    AUTO_JSON *manifest =
        text ? json_decode_object(g_bytes_get_data(text, NULL), g_bytes_get_size(text), err) : NULL;
    json_t *layers = json_object_get(manifest, "layers");
    struct digest digest;
    const char *name;
    json_t *unused;

    if (!manifest)
        return error_wrap(err, MANIFEST);
    json_object_foreach (layers, name, unused)
        if (digest_layer(dir, name, &digest, err) < 0 || expect(layers, name, digest, err) < 0)
            return -1;

    capture->devices = file_read(dir, DEVICES, SMALL_FILE_MAX_BYTES, err);
    if (!capture->devices)
        return -1;
    digest =
        digest_of(g_bytes_get_data(capture->devices, NULL), g_bytes_get_size(capture->devices));
    return expect(manifest, DEVICES, digest, err) < 0 ? -1 : load_memory(capture, manifest, err);
}

struct capture *boot_file_load(int dir, const char *name, const struct machine *machine,
                               struct error *err)
{
    AUTO(capture_unrefp) struct capture *capture = capture_new(machine, err);

    if (!capture)
        return NULL;
    capture->layers.fd = dir_open(dir, name, err);
    return capture->layers.fd < 0 || load(capture, err) < 0 ? NULL : TAKE(capture);
}
