#include "image/oci/assemble.h"

#include "base/file.h"
#include "base/io.h"
#include "base/parallel.h"
#include "base/process.h"
#include "base/text.h"
#include "image/oci/flatten.h"

#include <fcntl.h>
#include <sys/stat.h>

enum {
    BLOCK_BYTES = 128 * 1024,
    PIPE_BYTES = 1024 * 1024,
    CHECK_BYTES = 16 * 1024 * 1024,
    LAYERS_AT_ONCE = 4,
    LAYERS_MAX = 500,
};

struct packer {
    struct archive *archive;
    struct archive_entry *entry;
    struct budget *budget;
    GString *path;
    uint64_t unchecked_bytes;
    char block[BLOCK_BYTES];
};

static int write_failed(const struct packer *packer, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "pack '%.300s': %s", packer->path->str,
                     archive_error_string(packer->archive));
}

static int write_data(struct packer *packer, const struct inode *inode, struct error *err)
{
    for (uint64_t done = 0, size; done < inode->size; done += size) {
        size = MIN(inode->size - done, BLOCK_BYTES);
        if (io_pread_all(inode->spool, packer->block, size, (off_t)(inode->offset + done)) !=
            (ssize_t)size)
            return error_sys(err, errno, "read back '%.300s'", packer->path->str);
        if (archive_write_data(packer->archive, packer->block, size) < 0)
            return write_failed(packer, err);
        if ((packer->unchecked_bytes += size) < CHECK_BYTES)
            continue;
        packer->unchecked_bytes = 0;
        if (!budget_goes_on(packer->budget))
            return error_set(err, ERROR_CANCELLED, "it was given up");
        if (store_check_free(packer->budget->store, CHECK_BYTES, err) < 0)
            return -1;
    }
    return 0;
}

static void describe(struct archive_entry *entry, const struct inode *inode)
{
    archive_entry_set_mode(entry, inode->mode);
    archive_entry_set_uid(entry, inode->uid);
    archive_entry_set_gid(entry, inode->gid);
    archive_entry_set_mtime(entry, inode->mtime, 0);
    if (inode->written_as) {
        archive_entry_copy_hardlink(entry, inode->written_as);
        return;
    }
    archive_entry_set_size(entry, (la_int64_t)inode->size);
    archive_entry_set_rdev(entry, inode->device);
    if (inode->link)
        archive_entry_copy_symlink(entry, inode->link);
    for (guint i = 0; inode->attributes && i < inode->attributes->len; i++) {
        const struct attribute *attribute = &g_array_index(inode->attributes, struct attribute, i);

        archive_entry_xattr_add_entry(entry, attribute->name,
                                      g_bytes_get_data(attribute->value, NULL),
                                      g_bytes_get_size(attribute->value));
    }
}

static int write_node(struct packer *packer, const struct node *node, struct error *err)
{
    struct inode *inode = node->inode;
    size_t length = packer->path->len;

    archive_entry_copy_pathname(archive_entry_clear(packer->entry), packer->path->str);
    describe(packer->entry, inode);
    if (archive_write_header(packer->archive, packer->entry) < ARCHIVE_WARN)
        return write_failed(packer, err);
    if (!inode->written_as && write_data(packer, inode, err) < 0)
        return -1;
    if (!inode->written_as && inode->linked)
        inode->written_as = g_strdup(packer->path->str);

    for (GTreeNode *at = node->children ? g_tree_node_first(node->children) : NULL; at;
         at = g_tree_node_next(at)) {
        const struct node *child = g_tree_node_value(at);

        g_string_append(g_string_append_c(packer->path, '/'), child->name);
        if (write_node(packer, child, err) < 0)
            return -1;
        g_string_truncate(packer->path, length);
    }
    return 0;
}

static int write_tar(const struct node *root, int fd, struct budget *budget, struct error *err)
{
    AUTO(archive_write_freep) struct archive *archive = archive_write_new();
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    g_autofree struct packer *packer = g_new0(struct packer, 1);
    g_autoptr(GString) path = g_string_new(".");

    packer->archive = archive;
    packer->entry = entry;
    packer->budget = budget;
    packer->path = path;
    archive_write_set_format_pax_restricted(archive);
    archive_write_set_options(archive, "hdrcharset=BINARY,xattrheader=SCHILY");
    archive_write_set_bytes_per_block(archive, BLOCK_BYTES);
    archive_write_set_bytes_in_last_block(archive, 1);
    archive_write_open_fd(archive, fd);
    if (write_node(packer, root, err) < 0) {
        archive_write_fail(archive);
        return -1;
    }
    return archive_write_close(archive) == ARCHIVE_OK ? 0 : write_failed(packer, err);
}

static int explain(int log, const struct process *tool, struct error *err)
{
    char said[1024] = "";
    char how[64] = "";

    io_pread_all(log, said, sizeof(said) - 1, 0);
    process_ended(tool, 0, how, sizeof(how));
    return error_set(err, ERROR_INTERNAL, "tar2sqfs %s: %s", how, g_strchomp(said));
}

/* Creates `name` in `dir`, by piping the tree to tar2sqfs. Equal trees give identical files. */
static int squash_write(struct node *root, int dir, const char *name, struct budget *budget,
                        struct error *err)
{
    g_autofree char *program = process_find("tar2sqfs", "squashfs-tools-ng", err);
    const char *const argv[] = { "tar2sqfs",     "--quiet", "--no-skip",
                                 "--compressor", "lz4",     "--defaults",
                                 "mtime=0",      name,      NULL };
    AUTO(closep) int log = program ? file_anonymous("log", NULL, 0, err) : -1;
    AUTO(process_kill) struct process tool = PROCESS_NONE;
    struct error unsent;
    int ends[2];

    if (log < 0)
        return -1;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_sys(err, errno, "create a pipe");
    fcntl(ends[1], F_SETPIPE_SZ, PIPE_BYTES);

    AUTO(closep) int input = ends[1];
    const struct process_spec spec = { .path = program,
                                       .argv = argv,
                                       .fds = (const int[]){ ends[0], log, log },
                                       .fd_count = 3,
                                       .cwd = dir };
    int result = process_spawn(&spec, &tool, err);
    close(ends[0]);
    if (result < 0)
        return -1;

    result = write_tar(root, input, budget, &unsent);
    closep(&input);
    /* ERROR_UNAVAILABLE means that tar2sqfs stopped reading. Its own message then says why. */
    if (result < 0 && unsent.kind != ERROR_UNAVAILABLE)
        return error_set(err, unsent.kind, "%s", unsent.message);
    if (wait_fd(wait_until_hangup(budget->hangup_fd), tool.pidfd, POLLIN, err) < 0)
        return -1;
    if (!process_succeeded(&tool))
        return explain(log, &tool, err);
    return result < 0 ? error_set(err, ERROR_INTERNAL, "%s", unsent.message) : 0;
}

DEFINE_CLEANUP(struct node *, flatten_free)

struct assembly {
    struct source *source;
    const json_t *descriptors;
    struct budget *budget;
    const struct progress *progress;
    int count;
    struct layer *layers;
    struct error *err; /* Gets the error of the first layer that fails. */
};

static void assembly_clear(struct assembly *assembly)
{
    for (int i = 0; i < assembly->count; i++)
        layer_clear(&assembly->layers[i]);
    g_free(assembly->layers);
}

static void read_layer(int index, void *data)
{
    const struct assembly *assembly = data;
    struct layer *layer = &assembly->layers[index];
    AUTO(blob_close) struct blob blob = BLOB_NONE;
    struct error err;

    *layer = LAYER_NONE;
    if (assembly->budget->aborted)
        return;
    if (assembly->source->open(assembly->source,
                               json_array_get(assembly->descriptors, (size_t)index), false, &blob,
                               &err) == 0 &&
        layer_read(&blob, assembly->budget, layer, &err) == 0) {
        g_autofree char *size = text_size(layer->bytes);

        progress_report(assembly->progress, "layer %d of %d is read: %u entries, %s", index + 1,
                        assembly->count, layer->entries->len, size);
    } else if (!atomic_exchange(&assembly->budget->aborted, true)) {
        error_wrap(&err, "layer %d of %d", index + 1, assembly->count);
        *assembly->err = err;
    }
}

/*
 * Refuses an oversized image before any layer is fetched. A layer's compressed size is almost never
 * more than its unpacked size.
 */
static int check_sizes(const json_t *layers, struct budget *budget, struct error *err)
{
    if (json_array_size(layers) > LAYERS_MAX)
        return error_set(err, ERROR_LIMIT, "it has %zu layers, and the limit is %d",
                         json_array_size(layers), LAYERS_MAX);
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (budget_take_bytes(budget, (uint64_t)json_get_int(json_array_get(layers, i), "size"),
                              err) < 0)
            return error_wrap(err, "layer %zu of %zu", i + 1, json_array_size(layers));
    budget->bytes = 0;
    return 0;
}

int assemble_image(struct source *source, const json_t *layers, const char *cwd, const char *name,
                   struct budget *budget, const struct progress *progress, struct error *err)
{
    if (check_sizes(layers, budget, err) < 0)
        return -1;

    AUTO(assembly_clear)
    struct assembly assembly = {
        .source = source,
        .descriptors = layers,
        .budget = budget,
        .progress = progress,
        .count = (int)json_array_size(layers),
        .layers = g_new0(struct layer, json_array_size(layers)),
        .err = err,
    };
    AUTO(flatten_freep) struct node *root = flatten_new_root();
    unsigned lost_attributes = 0;

    parallel_for(assembly.count, LAYERS_AT_ONCE, read_layer, &assembly);
    if (budget->aborted)
        return -1;
    for (int i = 0; i < assembly.count; i++) {
        if (flatten_apply(root, &assembly.layers[i], i + 1, budget, err) < 0)
            return error_wrap(err, "layer %d of %d", i + 1, assembly.count);
        g_clear_pointer(&assembly.layers[i].entries, g_array_unref);
        lost_attributes += assembly.layers[i].lost_attributes;
    }
    /* Docker creates a missing working directory too, when it starts a container. */
    if (cwd && flatten_make_folder(root, cwd, budget, err) < 0)
        return error_wrap(err, "the working directory %s", cwd);
    if (lost_attributes)
        progress_report(
            progress,
            "%u access control lists or system attributes are left out, since squashfs has none",
            lost_attributes);
    progress_report(progress, "packing the image");
    return squash_write(root, budget->scratch, name, budget, err);
}
