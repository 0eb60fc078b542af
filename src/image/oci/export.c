#include "image/oci/export.h"

#include "base/file.h"
#include "base/io.h"
#include "image/oci/reference.h"
#include "image/oci/stack.h"
#include "image/oci/tree_tar.h"
#include "jail/tool.h"
#include "proto/tar_writer.h"

#include <sys/stat.h>

#define MEDIA_TYPE "application/vnd.oci.image."

enum { BLOCK_BYTES = 120 * 1024, UNPACK_TIMEOUT_MS = 3600 * 1000 };

struct spool {
    struct budget *budget;
    int fd;
};

static int spool_block(void *data, const void *bytes, size_t size, struct error *err)
{
    const struct spool *spool = data;

    if (budget_take_room(spool->budget, size, err) < 0)
        return -1;
    return io_write_all(spool->fd, bytes, size) < 0 ? error_sys(err, errno, "store its files") : 0;
}

/* The image may have come from anyone, in a snapshot's archive. */
static int unpack_squashfs(const struct export *export, struct spool *spool, struct error *err)
{
    const struct jail_tool tool = {
        .argv = (const char *[]){ "sqfs2tar", "/proc/self/fd/3", NULL },
        .package = "squashfs-tools-ng",
        .file = export->image->head,
        .folder = -1,
        .wait = { clock_monotonic_ms() + UNPACK_TIMEOUT_MS, export->hangup_fd },
        .write = spool_block,
        .data = spool,
    };

    return jail_tool_run(&tool, err);
}

static int unpack_layered(const struct export *export, struct spool *spool, struct error *err)
{
    const struct layered_table *table = &export->image->table;
    AUTO(stack_clear) struct stack stack = { 0 };

    if (stack_load(&stack, table, table->layers->len, spool->budget, err) < 0)
        return -1;
    return tree_tar_write(stack.root, spool->fd, spool->budget, err);
}

/* The archive must give the layer's size and digest before its bytes, so it is spooled. */
static int spool_layer(const struct export *export, int dir, struct blob *out, struct error *err)
{
    struct budget budget = { .store = export->store,
                             .scratch = dir,
                             .hangup_fd = export->hangup_fd };
    struct spool spool = { &budget, out->fd = budget_spool(&budget, err) };

    if (out->fd < 0 ||
        (export->image->table.layers ? unpack_layered : unpack_squashfs)(export, &spool, err) < 0)
        return -1;
    out->size = (uint64_t)lseek(out->fd, 0, SEEK_END);
    return 0;
}

static json_t *configuration(const json_t *row, json_t *layers)
{
    json_t *stored = json_object_get(row, "config");
    json_t *inner = json_is_object(stored) ? json_copy(stored) : json_object();
    json_t *variables = json_array();
    json_t *digests = json_array();
    json_t *history = json_array();
    const char *name;
    json_t *value;
    size_t i;

    json_object_foreach (json_object_get(row, "env"), name, value)
        json_array_append_new(variables, json_sprintf("%s=%s", name, json_string_value(value)));
    json_object_update_new(inner, json_pack("{s:o, s:s*, s:s*}", "Env", variables, "User",
                                            json_get_text(row, "user"), "WorkingDir",
                                            json_get_text(row, "cwd")));
    json_array_foreach (layers, i, value) {
        json_array_append(digests, json_object_get(value, "digest"));
        json_array_append_new(history, json_pack("{s:s}", "created_by", "ramet"));
    }
    return json_pack("{s:s, s:s, s:o, s:{s:s, s:o}, s:o}", "architecture", "amd64", "os", "linux",
                     "config", inner, "rootfs", "type", "layers", "diff_ids", digests, "history",
                     history);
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

/* The archive that is being written. After a failure, nothing more is added. */
struct layout {
    struct archive *archive;
    bool good;
};

static void add_header(struct layout *layout, const char *name, uint64_t size)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();

    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, S_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)size);
    layout->good = layout->good && archive_write_header(layout->archive, entry) == ARCHIVE_OK;
}

static void add_text(struct layout *layout, const char *name, const char *text)
{
    add_header(layout, name, strlen(text));
    layout->good = layout->good && archive_write_data(layout->archive, text, strlen(text)) >= 0;
}

/* Takes `document`. */
static char *encode(json_t *document)
{
    AUTO_JSON *owned = document;

    return json_encode(owned, JSON_COMPACT | JSON_SORT_KEYS);
}

static void add_file(struct layout *layout, const char *name, json_t *document)
{
    g_autofree char *text = encode(document);

    add_text(layout, name, text);
}

static json_t *describe(const char *type, const char *digest, uint64_t size)
{
    return json_pack("{s:s+, s:s, s:I}", "mediaType", MEDIA_TYPE, type, "digest", digest, "size",
                     (json_int_t)size);
}

static json_t *path_of(const json_t *descriptor)
{
    return json_sprintf("blobs/sha256/%s", strchr(json_get_text(descriptor, "digest"), ':') + 1);
}

/* Takes `document`, and returns its descriptor. */
static json_t *add_document(struct layout *layout, const char *type, json_t *document)
{
    g_autofree char *text = encode(document);
    g_autofree char *hex = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    g_autofree char *digest = g_strconcat("sha256:", hex, NULL);
    json_t *descriptor = describe(type, digest, strlen(text));
    AUTO_JSON *path = path_of(descriptor);

    add_text(layout, json_string_value(path), text);
    return descriptor;
}

/* `layers` has the layers' descriptors, and `paths` their names in the archive. */
static void add_documents(struct layout *layout, const struct export *export,
                          const struct reference *reference, json_t *layers, json_t *paths)
{
    AUTO_JSON *config = add_document(layout, "config.v1+json", configuration(export->row, layers));
    AUTO_JSON *manifest =
        add_document(layout, "manifest.v1+json",
                     json_pack("{s:i, s:s, s:O, s:O}", "schemaVersion", 2, "mediaType",
                               MEDIA_TYPE "manifest.v1+json", "config", config, "layers", layers));
    g_autofree char *name = reference_full_name(reference);

    json_object_set_new(manifest, "annotations",
                        json_pack("{s:s, s:s}", REFERENCE_TAG_ANNOTATION, reference->tag,
                                  REFERENCE_NAME_ANNOTATION, name));
    add_file(layout, "oci-layout", json_pack("{s:s}", "imageLayoutVersion", "1.0.0"));
    add_file(layout, "index.json",
             json_pack("{s:i, s:s, s:[O]}", "schemaVersion", 2, "mediaType",
                       MEDIA_TYPE "index.v1+json", "manifests", manifest));
    /* Without containerd's image store, `docker load` reads this and not the index. */
    add_file(layout, "manifest.json",
             json_pack("[{s:o, s:[s], s:O}]", "Config", path_of(config), "RepoTags", export->tag,
                       "Layers", paths));
}

static void add_layer(struct layout *layout, const char *name, const struct blob *layer)
{
    g_autofree char *block = g_malloc(BLOCK_BYTES);

    add_header(layout, name, layer->size);
    for (uint64_t done = 0; layout->good && done < layer->size; done += BLOCK_BYTES) {
        ssize_t count = io_pread_all(layer->fd, block, BLOCK_BYTES, (off_t)done);

        layout->good =
            count > 0 && archive_write_data(layout->archive, block, (size_t)count) == count;
    }
}

static int write_archive(const struct export *export, const struct reference *reference,
                         const struct blob *const *blobs, struct error *err)
{
    AUTO_JSON *layers = json_array();
    AUTO_JSON *paths = json_array();

    for (size_t i = 0; blobs[i]; i++) {
        g_autofree char *digest = blob_checksum(blobs[i], NULL, err);

        if (!digest)
            return -1;
        json_array_append_new(layers, describe("layer.v1.tar", digest, blobs[i]->size));
        json_array_append_new(paths, path_of(json_array_get(layers, i)));
    }

    struct output output = { .export = export, .err = err };
    AUTO(archive_write_freep) struct archive *archive = tar_writer_new(TAR_PAX, BLOCK_BYTES);

    struct layout layout = {
        .archive = archive,
        .good = tar_writer_open(archive, on_write, &output) == ARCHIVE_OK,
    };
    add_documents(&layout, export, reference, layers, paths);
    for (size_t i = 0; blobs[i]; i++)
        add_layer(&layout, json_string_value(json_array_get(paths, i)), blobs[i]);
    if (layout.good && archive_write_close(archive) == ARCHIVE_OK)
        return 0;
    tar_writer_abandon(archive);
    return output.failed ? -1 : error_set(err, ERROR_INTERNAL, "could not pack the image");
}

int export_archive(const struct export *export, struct error *err)
{
    AUTO(reference_clear) struct reference reference = { 0 };
    AUTO(scratch_discard) struct scratch work = SCRATCH_NONE;
    AUTO(blob_close) struct blob base = BLOB_NONE;

    if (reference_parse(export->tag, &reference, err) < 0 ||
        scratch_create(&work, export->store->home->scratch, err) < 0 ||
        spool_layer(export, work.fd, &base, err) < 0)
        return -1;
    return write_archive(export, &reference,
                         (const struct blob *[]){ &base, export->changes, NULL }, err);
}
