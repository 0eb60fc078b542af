#include "image/oci/export.h"

#include "base/file.h"
#include "base/io.h"
#include "base/process.h"
#include "image/oci/checksum.h"
#include "image/unpack.h"

#include <sys/stat.h>

#define LAYER "layer.tar"

enum { BLOCK_BYTES = 120 * 1024, UNPACK_TIMEOUT_MS = 3600 * 1000 };

/* The archive must give the layer's size and digest before its bytes, so it is spooled. */
static int spool_layer(const struct export *export, int dir, struct blob *out, struct error *err)
{
    g_autofree char *program = process_find("sqfs2tar", "squashfs-tools-ng", err);
    const char *const argv[] = { "/bin/sh", "-c", ("exec \"$0\" /proc/self/fd/3 >" LAYER), program,
                                 NULL };
    const struct progress quiet = { .hangup_fd = export->hangup_fd };

    if (!program || process_run(argv, dir, export->squashfs, UNPACK_TIMEOUT_MS, &quiet, err) < 0 ||
        (out->fd = file_open(dir, LAYER, err)) < 0)
        return -1;
    out->size = (uint64_t)lseek(out->fd, 0, SEEK_END);
    return 0;
}

static json_t *configuration(const json_t *row, const char *layer_digest)
{
    json_t *stored = json_object_get(row, "config");
    json_t *inner = json_is_object(stored) ? json_copy(stored) : json_object();
    json_t *variables = json_array();
    const char *name;
    json_t *value;

    json_object_foreach (json_object_get(row, "env"), name, value)
        json_array_append_new(variables, json_sprintf("%s=%s", name, json_string_value(value)));
    json_object_update_new(inner, json_pack("{s:o, s:s*, s:s*}", "Env", variables, "User",
                                            json_get_text(row, "user"), "WorkingDir",
                                            json_get_text(row, "cwd")));
    return json_pack("{s:s, s:s, s:o, s:{s:s, s:[s]}, s:[{s:s}]}", "architecture", "amd64", "os",
                     "linux", "config", inner, "rootfs", "type", "layers", "diff_ids", layer_digest,
                     "history", "created_by", "ramet");
}

struct output {
    const struct export *export;
    struct error *err;
    bool failed; /* The sink has failed, and has set `err`. */
};

static la_ssize_t on_write(struct archive *archive, void *data, const void *bytes, size_t size)
{
    struct output *output = data;

    (void)archive;
    output->failed =
        output->failed || output->export->write(output->export->data, bytes, size, output->err) < 0;
    return output->failed ? -1 : (la_ssize_t)size;
}

static bool add_header(struct archive *archive, const char *name, uint64_t size)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();

    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, S_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)size);
    return archive_write_header(archive, entry) == ARCHIVE_OK;
}

static bool add_text(struct archive *archive, const char *name, const char *text)
{
    return add_header(archive, name, strlen(text)) &&
           archive_write_data(archive, text, strlen(text)) >= 0;
}

static bool add_layer(struct archive *archive, const char *name, const struct blob *layer)
{
    g_autofree char *block = g_malloc(BLOCK_BYTES);
    bool good = add_header(archive, name, layer->size);

    for (uint64_t done = 0; good && done < layer->size; done += BLOCK_BYTES) {
        ssize_t count = io_pread_all(layer->fd, block, BLOCK_BYTES, (off_t)done);

        good = count > 0 && archive_write_data(archive, block, (size_t)count) == count;
    }
    return good;
}

/* As in `docker save`, members are named by their digests, which an import checks. */
static bool add_members(struct archive *archive, const struct export *export,
                        const struct blob *layer, const char *digest)
{
    AUTO_JSON *document = configuration(export->row, digest);
    g_autofree char *config = json_encode(document, JSON_COMPACT | JSON_SORT_KEYS);
    g_autofree char *id = g_compute_checksum_for_string(G_CHECKSUM_SHA256, config, -1);
    g_autofree char *config_name = g_strconcat(id, ".json", NULL);
    g_autofree char *layer_name = g_strconcat(strchr(digest, ':') + 1, "/layer.tar", NULL);
    AUTO_JSON *images = json_pack("[{s:s, s:[s], s:[s]}]", "Config", config_name, "RepoTags",
                                  export->tag, "Layers", layer_name);
    g_autofree char *manifest = json_encode(images, JSON_COMPACT);

    return add_text(archive, "manifest.json", manifest) && add_text(archive, config_name, config) &&
           add_layer(archive, layer_name, layer);
}

int export_docker_archive(const struct export *export, struct error *err)
{
    AUTO(scratch_discard) struct scratch work = SCRATCH_NONE;
    AUTO(blob_close) struct blob layer = BLOB_NONE;

    if (scratch_create(&work, export->scratch, err) < 0 ||
        spool_layer(export, work.fd, &layer, err) < 0)
        return -1;

    g_autofree char *digest = blob_checksum(&layer, NULL, err);
    struct output output = { .export = export, .err = err };
    AUTO(archive_write_freep) struct archive *archive = archive_write_new();
    if (!digest)
        return -1;
    archive_write_set_format_pax_restricted(archive);
    archive_write_set_bytes_per_block(archive, BLOCK_BYTES);
    archive_write_set_bytes_in_last_block(archive, 1);
    if (archive_write_open(archive, &output, NULL, on_write, NULL) == ARCHIVE_OK &&
        add_members(archive, export, &layer, digest) && archive_write_close(archive) == ARCHIVE_OK)
        return 0;
    archive_write_fail(archive);
    return output.failed ? -1 : error_set(err, ERROR_INTERNAL, "could not pack the image");
}
