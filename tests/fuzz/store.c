/* Snapshots that come from elsewhere. */
#include "fuzz.h"

#include "artifacts/gc.h"
#include "artifacts/transfer.h"
#include "base/io.h"
#include "base/text.h"
#include "proto/tar_writer.h"
#include "store/chunks.h"
#include "store/manifest.h"

#include <sys/stat.h>

#define DISK_BYTES (16 * MIB)
#define IMAGE "an image"

/* One for the whole run, without sandboxes. */
static struct artifacts *the_artifacts(void)
{
    static const char settings[] = "[store]\nmin_free = 1M\n";
    static struct config config;
    static struct artifacts *artifacts;
    struct error err;

    if (!artifacts) {
        REQUIRE(mkdir("home", 0700) == 0);
        fuzz_write("home/config.ini", settings, strlen(settings));

        struct home *home = home_lock("home", &err);
        REQUIRE(home && config_load(home->dir, &config, &err) == 0);
        artifacts = artifacts_open(home, &config, &err);
        REQUIRE(artifacts);
    }
    return artifacts;
}

static bool manifest(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO(manifest_freep) struct manifest *parsed = manifest_parse(data, size, &err);
    AUTO(spec_clear) struct spec spec = { 0 };
    g_autoptr(GHashTable) layers = digest_set_new();

    if (!parsed || spec_load(parsed->spec, &spec, &err) < 0)
        return false;
    manifest_list_layers(parsed, layers);

    g_autoptr(GList) names = g_hash_table_get_keys(layers);
    for (const GList *name = names; name; name = name->next)
        REQUIRE(digest_is_valid(name->data));
    REQUIRE(names && digest_is_valid(spec.image_digest) && spec.machine.ops);
    REQUIRE(spec.machine.cpus >= 1 && spec.machine.cpus <= VMM_MAX_CPUS);
    return true;
}

static void collect(void)
{
    uint64_t bytes = 0;
    struct error err;

    REQUIRE(gc_collect(the_artifacts(), false, false, &bytes, &err) == 0);
}

static bool memory_index(const uint8_t *data, size_t size)
{
    g_autoptr(GHashTable) digests = digest_set_new();
    g_autoptr(GBytes) index = g_bytes_new(data, size);
    struct error err;
    int result = chunks_list_index(index, digests, &err);

    g_autoptr(GList) names = g_hash_table_get_keys(digests);
    for (const GList *name = names; name; name = name->next)
        REQUIRE(digest_is_valid(name->data));
    return result == 0;
}

/* Each buffer has its exact size, so that the sanitizer sees a frame that overruns. */
static bool pack(const uint8_t *data, size_t size)
{
    AUTO(closep) int fd = fuzz_file(data, size);
    struct error err;
    g_autoptr(GArray) entries = pack_read_table(fd, &err);

    for (guint i = 0; entries && i < entries->len; i++) {
        const struct pack_entry *entry = &g_array_index(entries, struct pack_entry, i);

        REQUIRE((size_t)entry->offset + entry->length <= size && entry->size <= OBJECT_MAX_BYTES);
        if (entry->size <= MIB) {
            g_autofree void *stored = g_memdup2(data + entry->offset, entry->length);
            g_autofree void *object = g_malloc(entry->size);

            pack_decode(entry, stored, object);
        }
    }
    return entries;
}

/* What is imported must be whole, and usable under the name that it gave itself. */
static bool import(int fd)
{
    struct artifacts *artifacts = the_artifacts();
    struct error err;
    AUTO_JSON *description =
        transfer_import(artifacts, NULL, fd, &(struct snapshot_request){ 0 }, &err);
    const char *name = json_get_text(description, "name");

    if (!description) {
        collect();
        return false;
    }
    REQUIRE(fuzz_is_json(description) && snapshots_check_form("it", name, &err) == 0);
    {
        STORE_SCOPE(artifacts->store);
        AUTO(manifest_freep) struct manifest *verified = snapshots_verify(artifacts, name, &err);
        REQUIRE(verified);
    }
    REQUIRE(snapshots_remove(artifacts, name, &err) == 0);
    collect();
    return true;
}

/* A file of `size` bytes that starts with `text`, and ends in a hole. */
static void add_entry(struct archive *archive, const char *folder, struct digest digest,
                      const char *text, uint64_t size)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    g_autofree char *path = g_strconcat(folder, digest.hex, NULL);

    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, AE_IFREG | 0600);
    archive_entry_set_size(entry, (la_int64_t)size);
    if (size > strlen(text))
        archive_entry_sparse_add_entry(entry, 0, (la_int64_t)strlen(text));
    REQUIRE(archive_write_header(archive, entry) == ARCHIVE_OK);
    archive_write_data(archive, text, strlen(text));
    archive_write_finish_entry(archive);
}

/*
 * A mutation would break every digest, so the archive is made here. The input is a manifest, in
 * which @image and @layer stand for those of a sound image and layer, then a NUL and the rest of
 * the tar stream.
 */
static bool snapshot_archive(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);
    size_t used = MIN(strlen(text) + 1, size);
    g_autoptr(GString) root = g_string_new(text);
    AUTO(closep) int disk = fuzz_file((const uint8_t *)"disk", strlen("disk"));
    AUTO(closep) int fd = fuzz_file(NULL, 0);
    AUTO(archive_write_freep) struct archive *archive = archive_write_new();
    const struct digest image = digest_of(IMAGE, strlen(IMAGE));
    struct digest layer;
    struct error err;

    REQUIRE(ftruncate(disk, DISK_BYTES) == 0 && digest_sparse_file(disk, &layer, &err) == 0);
    g_string_replace(root, "@image", image.hex, 0);
    g_string_replace(root, "@layer", layer.hex, 0);
    archive_write_set_format_pax_restricted(archive);
    archive_write_set_bytes_per_block(archive, 0);
    REQUIRE(archive_write_open_fd(archive, fd) == ARCHIVE_OK);
    add_entry(archive, "manifests/", digest_of(root->str, root->len), root->str, root->len);
    add_entry(archive, "images/", image, IMAGE, strlen(IMAGE));
    add_entry(archive, "layers/", layer, "disk", DISK_BYTES);
    REQUIRE(io_write_all(fd, data + used, size - used) == 0);
    REQUIRE(archive_write_close(archive) == ARCHIVE_OK && lseek(fd, 0, SEEK_SET) == 0);
    return import(fd);
}

const struct fuzz_target fuzz_store[] = {
    { "store_manifest", manifest },
    { "store_memory_index", memory_index },
    { "store_pack", pack },
    { "store_archive", snapshot_archive },
    { 0 },
};
