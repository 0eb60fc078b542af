#include "template/copy.h"

#include "base/file.h"
#include "image/oci/tar.h"
#include "image/unpack.h"
#include "proto/tar_writer.h"
#include "store/downloads.h"

#include <fcntl.h>
#include <sys/stat.h>

#define ROOT "root"

enum { FOLDERS_MAX = 1000000 };

struct sender {
    const struct copy_step *step;
    struct build_sandbox *sandbox;
    struct command helper;
    struct archive *out;
    char *prefix;        /* stripped from the start of every name */
    GHashTable *folders; /* the digests of the folder names sent so far */
    bool refused;        /* the guest has stopped reading, and its helper will say why */
};

static void sender_clear(struct sender *sender)
{
    tar_writer_abandon(sender->out);
    archive_write_free(sender->out);
    command_clear(&sender->helper);
    g_hash_table_unref(sender->folders);
    g_free(sender->prefix);
}

static char *upload_name(const char *hash)
{
    return g_strconcat(DOWNLOADS_UPLOAD_PREFIX, hash, NULL);
}

bool copy_has_upload(struct store *store, const char *hash)
{
    g_autofree char *name = upload_name(hash);

    return utimensat(store->home->downloads, name, NULL, 0) == 0;
}

int copy_keep_upload(struct store *store, const char *hash, int dir, const char *name, int fd,
                     struct error *err)
{
    g_autofree char *kept = upload_name(hash);

    if (fsync(fd) < 0 || renameat(dir, name, store->home->downloads, kept) < 0)
        return error_sys(err, errno, "store the upload");
    return 0;
}

/* Returns the leading components of `source` that contain no pattern. */
static char *fixed_part(const char *source)
{
    char *path = tar_clean_path(source);
    char *pattern = path ? strpbrk(path, "*?[{") : NULL;

    if (pattern) {
        char *slash = memrchr(path, '/', (size_t)(pattern - path));

        *(slash ? slash : path) = '\0';
    }
    return path;
}

/* Returns the rest of `path` after the folder `prefix`, or NULL if `path` lies elsewhere. */
static const char *below(const char *path, const char *prefix)
{
    size_t length = strlen(prefix);

    if (!path || !g_str_has_prefix(path, prefix) || (length && path[length] && path[length] != '/'))
        return NULL;
    return path + length + (length && path[length]);
}

/* Sets `*name` if the archive's only entry is a file, at `prefix` or directly below it. */
static int find_single(const struct blob *blob, int hangup_fd, const char *prefix, char **name,
                       struct error *err)
{
    AUTO(unpacker_freep) struct unpacker *in = unpack_open(UNPACK_TAR, blob, hangup_fd, err);
    struct unpacked_entry entry;
    int found = in ? unpack_next(in, &entry, err) : -1;

    if (found <= 0)
        return found < 0 ? -1 : error_set(err, ERROR_INVALID, "its upload has no files");

    g_autofree char *first = tar_clean_path(entry.path);
    const char *rest = below(first, prefix);
    if (S_ISDIR(entry.mode) || !rest || strchr(rest, '/'))
        return 0;
    if ((found = unpack_next(in, &entry, err)) == 0)
        *name = TAKE(first);
    return MIN(found, 0);
}

static la_ssize_t on_write(struct archive *archive, void *data, const void *bytes, size_t size)
{
    struct sender *sender = data;
    struct error ignored;

    (void)archive;
    sender->refused =
        sender->refused || command_write(sender->sandbox->agent, sender->helper.pid, bytes, size,
                                         sender->sandbox->progress->hangup_fd, &ignored) < 0;
    return sender->refused ? -1 : (la_ssize_t)size;
}

static bool is_new_folder(struct sender *sender, const char *path, size_t length)
{
    return g_hash_table_add(sender->folders, g_strndup(digest_of(path, length).hex, 32));
}

/* An upload has only the files that matched, and the guest needs each folder before its files. */
static void send_parents(struct sender *sender, const char *path)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();

    archive_entry_set_mode(entry, AE_IFDIR | 0755);
    archive_entry_set_mtime(entry, time(NULL), 0);
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        g_autofree char *folder = g_strndup(path, (size_t)(slash - path));

        archive_entry_copy_pathname(entry, folder);
        if (is_new_folder(sender, folder, strlen(folder)))
            archive_write_header(sender->out, entry);
    }
}

static char *sent_name(const struct sender *sender, const char *name, struct error *err)
{
    g_autofree char *clean = tar_clean_path(name);
    const char *rest = below(clean, sender->prefix);

    if (!rest || strlen(rest) >= PATH_MAX)
        error_set(err, ERROR_INVALID, "its upload has '%.200s', which is not under '%.200s'", name,
                  sender->step->source);
    return rest && strlen(rest) < PATH_MAX ? g_strconcat(ROOT, *rest ? "/" : "", rest, NULL) : NULL;
}

static int send_contents(struct sender *sender, struct unpacker *in, struct error *err)
{
    g_autofree char *zeros = NULL;
    struct unpacked_block block;
    int found = 0;

    while (!sender->refused && (found = unpack_read(in, &block, err)) > 0) {
        if (block.data) {
            archive_write_data(sender->out, block.data, block.size);
            continue;
        }
        zeros = zeros ? zeros : g_malloc0(PROTOCOL_CHUNK_BYTES);
        for (uint64_t at = 0; at < block.size && !sender->refused; at += PROTOCOL_CHUNK_BYTES)
            archive_write_data(sender->out, zeros, MIN(block.size - at, PROTOCOL_CHUNK_BYTES));
    }
    return MIN(found, 0);
}

static int send_entry(struct sender *sender, struct unpacker *in,
                      const struct unpacked_entry *header, struct error *err)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    g_autofree char *path = sent_name(sender, header->path, err);
    g_autofree char *target = header->hard_link ? sent_name(sender, header->hard_link, err) : NULL;

    if (!path || (header->hard_link && !target))
        return -1;
    if (g_hash_table_size(sender->folders) > FOLDERS_MAX)
        return error_set(err, ERROR_LIMIT, "its upload has over %d folders", FOLDERS_MAX);
    send_parents(sender, path);
    if (S_ISDIR(header->mode))
        is_new_folder(sender, path, strlen(path));
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, header->mode);
    archive_entry_set_mtime(entry, header->mtime, 0);
    archive_entry_set_size(entry, (la_int64_t)header->size);
    if (target)
        archive_entry_copy_hardlink(entry, target);
    else if (header->link)
        archive_entry_copy_symlink(entry, header->link);
    /* As with Docker, the destination folder itself does not get the source's mode. */
    if (S_ISDIR(header->mode) && strcmp(path, ROOT) == 0)
        archive_entry_set_perm(entry, 0755);
    else if (sender->step->mode >= 0)
        archive_entry_set_perm(entry, (mode_t)sender->step->mode);
    if (archive_write_header(sender->out, entry) < ARCHIVE_WARN && !sender->refused)
        return error_set(err, ERROR_INVALID, "'%.200s' cannot be copied: %s", path + strlen(ROOT),
                         archive_error_string(sender->out));
    return send_contents(sender, in, err);
}

static int send_all(struct sender *sender, const struct blob *blob, struct error *err)
{
    AUTO(unpacker_freep)
    struct unpacker *in = unpack_open(UNPACK_TAR, blob, sender->sandbox->progress->hangup_fd, err);
    struct unpacked_entry entry;
    struct error ignored;
    int found = -1;

    tar_writer_open(sender->out, on_write, sender);
    while (in && !sender->refused && (found = unpack_next(in, &entry, err)) > 0)
        if (send_entry(sender, in, &entry, err) < 0)
            return -1;
    if (found < 0)
        return -1;
    archive_write_close(sender->out);
    command_close_stdin(sender->sandbox->agent, sender->helper.pid, &ignored);
    return build_sandbox_end_helper(sender->sandbox, &sender->helper, NULL, err);
}

int copy_step_run(struct build_sandbox *sandbox, const struct copy_step *step, struct error *err)
{
    g_autofree char *name = upload_name(step->hash);
    AUTO(blob_close)
    struct blob blob = { .fd = file_open(sandbox->supervisor->artifacts->home->downloads, name,
                                         err) };
    AUTO(sender_clear)
    struct sender sender = {
        .step = step,
        .sandbox = sandbox,
        .out = tar_writer_new(TAR_GNU, PROTOCOL_CHUNK_BYTES),
        .prefix = fixed_part(step->source),
        .folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    g_autofree char *single = NULL;

    if (blob.fd < 0)
        return error_set(err, ERROR_NOT_FOUND, "its files have not been uploaded");
    if (!sender.prefix)
        return error_set(err, ERROR_INVALID, "its source climbs out of the context");
    blob.size = (uint64_t)lseek(blob.fd, 0, SEEK_END);
    if (find_single(&blob, sandbox->progress->hangup_fd, sender.prefix, &single, err) < 0)
        return -1;

    /*
     * A folder's contents go into the destination. A single file becomes the destination, unless
     * the destination is a folder.
     */
    g_autofree char *file = single ? g_path_get_basename(single) : g_strdup(".");
    g_autofree char *destination = g_strconcat(
        step->destination, single && g_str_has_suffix(step->destination, "/") ? file : "", NULL);
    if (single) {
        g_free(sender.prefix);
        sender.prefix = TAKE(single);
    }
    if (build_sandbox_start_helper(sandbox,
                                   (const char *[]){ "unpack", file, destination, "1", NULL },
                                   step->owner, &sender.helper, err) < 0)
        return -1;
    return send_all(&sender, &blob, err);
}
