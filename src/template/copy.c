#include "template/copy.h"

#include "base/file.h"
#include "image/oci/tar.h"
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
    archive_write_fail(sender->out);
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
static int find_single(const struct blob *blob, const char *prefix, char **name, struct error *err)
{
    AUTO(archive_read_freep) struct archive *archive = tar_open(blob, false, err);
    struct archive_entry *entry;
    int found = archive ? tar_next(archive, &entry, err) : -1;

    if (found <= 0)
        return found < 0 ? -1 : error_set(err, ERROR_INVALID, "its upload has no files");

    g_autofree char *first = tar_clean_path(archive_entry_pathname(entry));
    const char *rest = below(first, prefix);
    if (archive_entry_filetype(entry) == AE_IFDIR || !rest || strchr(rest, '/'))
        return 0;
    if ((found = tar_next(archive, &entry, err)) == 0)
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

static int send_entry(struct sender *sender, struct archive *in, struct archive_entry *entry,
                      struct error *err)
{
    const char *target = archive_entry_hardlink(entry);
    g_autofree char *path = sent_name(sender, archive_entry_pathname(entry), err);
    g_autofree char *link_target = target ? sent_name(sender, target, err) : NULL;
    char block[PROTOCOL_CHUNK_BYTES];
    ssize_t count = 0;

    if (!path || (target && !link_target))
        return -1;
    if (g_hash_table_size(sender->folders) > FOLDERS_MAX)
        return error_set(err, ERROR_LIMIT, "its upload has over %d folders", FOLDERS_MAX);
    send_parents(sender, path);
    if (archive_entry_filetype(entry) == AE_IFDIR)
        is_new_folder(sender, path, strlen(path));
    archive_entry_copy_pathname(entry, path);
    if (link_target)
        archive_entry_copy_hardlink(entry, link_target);
    /* As with Docker, the destination folder itself does not get the source's mode. */
    if (archive_entry_filetype(entry) == AE_IFDIR && strcmp(path, ROOT) == 0)
        archive_entry_set_perm(entry, 0755);
    else if (sender->step->mode >= 0)
        archive_entry_set_perm(entry, (mode_t)sender->step->mode);
    if (archive_write_header(sender->out, entry) < ARCHIVE_WARN && !sender->refused)
        return error_set(err, ERROR_INVALID, "'%.200s' cannot be copied: %s", path + strlen(ROOT),
                         archive_error_string(sender->out));
    while (!sender->refused && (count = archive_read_data(in, block, sizeof(block))) > 0)
        archive_write_data(sender->out, block, (size_t)count);
    return count < 0 ? unpack_failed(in, err) : 0;
}

static int send_all(struct sender *sender, const struct blob *blob, struct error *err)
{
    AUTO(archive_read_freep) struct archive *in = tar_open(blob, false, err);
    struct archive_entry *entry;
    struct error ignored;
    int found = -1;

    archive_write_set_format_gnutar(sender->out);
    archive_write_set_bytes_per_block(sender->out, PROTOCOL_CHUNK_BYTES);
    archive_write_set_bytes_in_last_block(sender->out, 1);
    archive_write_open(sender->out, sender, NULL, on_write, NULL);
    while (in && !sender->refused && (found = tar_next(in, &entry, err)) > 0)
        if (send_entry(sender, in, entry, err) < 0)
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
        .out = archive_write_new(),
        .prefix = fixed_part(step->source),
        .folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    g_autofree char *single = NULL;

    if (blob.fd < 0)
        return error_set(err, ERROR_NOT_FOUND, "its files have not been uploaded");
    if (!sender.prefix)
        return error_set(err, ERROR_INVALID, "its source climbs out of the context");
    blob.size = (uint64_t)lseek(blob.fd, 0, SEEK_END);
    if (find_single(&blob, sender.prefix, &single, err) < 0)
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
