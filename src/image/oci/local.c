#include "image/oci/local.h"

#include "base/file.h"
#include "base/io.h"
#include "image/oci/reference.h"
#include "image/oci/tar.h"

#include <fcntl.h>
#include <sys/stat.h>

#define SUBJECT "io.containerd.manifest.subject" /* marks an attestation of another entry */

/* The top-level names in an image's archive. Any other name marks a root filesystem. */
#define MEMBERS \
    "^(blobs|repositories|oci-layout|[^/]+\\.json|(sha256:)?[0-9a-f]{64}(\\.[a-z.]+)?)?(/|\\z)"

enum { MEMBERS_MAX = 100000, LINKS_MAX = 8 };

struct local {
    struct source source;
    int dir;           /* The folder of an OCI layout, or -1 for an archive. */
    struct blob whole; /* The archive. */
    json_t *members;   /* The archive's members by name, each {offset, size} or {link}. */
};

static int open_member(const struct local *local, const char *name, struct blob *out,
                       struct error *err)
{
    const json_t *member = json_object_get(local->members, name);
    struct stat status;

    if (local->dir >= 0) {
        if ((out->fd = file_open(local->dir, name, err)) < 0)
            return error_as(err, ERROR_NOT_FOUND);
        out->size = fstat(out->fd, &status) == 0 ? (uint64_t)status.st_size : 0;
        return 0;
    }
    for (int i = 0; i < LINKS_MAX && json_get_text(member, "link"); i++)
        member = json_object_get(local->members, json_get_text(member, "link"));
    if (!json_object_get(member, "size"))
        return error_set(err, ERROR_NOT_FOUND, "the archive has no %.200s", name);
    *out = (struct blob){ .fd = fcntl(local->whole.fd, F_DUPFD_CLOEXEC, 0),
                          .offset = json_get_int(member, "offset"),
                          .size = (uint64_t)json_get_int(member, "size") };
    return out->fd < 0 ? error_sys(err, errno, "open %s", name) : 0;
}

static int open_by_digest(struct source *source, const json_t *descriptor, bool is_manifest,
                          struct blob *out, struct error *err)
{
    const char *digest = json_get_text(descriptor, "digest");
    g_autofree char *name = g_strdelimit(g_strconcat("blobs/", digest, NULL), ":", '/');
    g_autofree char *actual = open_member((struct local *)source, name, out, err) < 0
                                  ? NULL
                                  : blob_checksum(out, digest, err);

    (void)is_manifest;
    return actual ? checksum_compare(actual, digest, err) : -1;
}

/*
 * Opens a member of a `docker save` archive. The member's digest must either appear in its name or
 * equal the digest that the image's configuration gives for the uncompressed layer.
 */
static int open_by_path(struct source *source, const json_t *descriptor, bool is_manifest,
                        struct blob *out, struct error *err)
{
    const char *digest = json_get_text(descriptor, "digest");
    const char *given = json_get_text(descriptor, "path");
    g_autofree char *name = given ? tar_clean_path(given) : NULL;

    (void)is_manifest;
    if (!name)
        return error_set(err, ERROR_INVALID,
                         "manifest.json names no file inside the archive for it");

    g_autofree char *actual = open_member((struct local *)source, name, out, err) < 0
                                  ? NULL
                                  : blob_checksum(out, NULL, err);
    if (!actual)
        return -1;
    out->has_other_digest = g_strcmp0(actual, digest) != 0;
    return strstr(name, strchr(actual, ':') + 1)
               ? 0
               : checksum_compare(actual, digest ? digest : "the one in its name", err);
}

static int open_whole(struct source *source, const json_t *descriptor, bool is_manifest,
                      struct blob *out, struct error *err)
{
    (void)descriptor;
    (void)is_manifest;
    *out = ((struct local *)source)->whole;
    out->fd = fcntl(out->fd, F_DUPFD_CLOEXEC, 0);
    return out->fd < 0 ? error_sys(err, errno, "open it") : 0;
}

static json_t *read_member(const struct local *local, const char *name, struct error *err)
{
    AUTO(blob_close) struct blob blob = BLOB_NONE;
    json_t *document =
        open_member(local, name, &blob, err) < 0 ? NULL : source_read_document(&blob, err);

    if (!document && err->kind != ERROR_NOT_FOUND)
        error_wrap(err, "%s", name);
    return document;
}

/* Whether `wanted` is all of `name`, or the part after a slash or a colon. */
static bool is_called(const char *name, const char *wanted)
{
    size_t extra = strlen(name) - strlen(wanted);

    return g_str_has_suffix(name, wanted) && (extra == 0 || strchr("/:", name[extra - 1]));
}

/*
 * `names` maps each image name to an array of items. Returns the items of the wanted image, or of
 * the only image if `wanted` is NULL.
 */
static json_t *choose(json_t *names, const char *wanted, struct recipe *out, struct error *err)
{
    g_autoptr(GString) known = g_string_new(NULL);
    json_t *chosen = NULL;
    bool several = false;
    const char *name;
    json_t *items;

    json_object_foreach (names, name, items) {
        g_string_append_printf(known, "%s%s", known->len ? ", " : "",
                               *name ? name : "one without a name");
        if (wanted && !is_called(name, wanted))
            continue;
        several = several || (chosen && !json_equal(chosen, items));
        if (!chosen && strpbrk(name, "/:"))
            out->name = g_strdup(name);
        chosen = items;
    }
    if (chosen && !several)
        return chosen;
    error_set(err, ERROR_INVALID, "choose one of its images, as PATH:NAME; it has %.1000s",
              known->len ? known->str : "none");
    return NULL;
}

static void file_under(json_t *names, const char *name, json_t *item)
{
    if (!json_object_get(names, name ? name : ""))
        json_object_set_new(names, name ? name : "", json_array());
    json_array_append(json_object_get(names, name ? name : ""), item);
}

static int read_layout(struct local *local, const json_t *index, const char *wanted,
                       struct recipe *out, struct error *err)
{
    AUTO_JSON *names = json_object();
    json_t *descriptor;
    size_t i;

    json_array_foreach (json_object_get(index, "manifests"), i, descriptor) {
        const json_t *notes = json_object_get(descriptor, "annotations");
        const char *name = json_get_text(notes, json_get_text(notes, REFERENCE_NAME_ANNOTATION)
                                                    ? REFERENCE_NAME_ANNOTATION
                                                    : REFERENCE_TAG_ANNOTATION);
        AUTO_JSON *bare = json_copy(descriptor);

        json_object_del(bare, "annotations");
        if (name || !json_object_get(notes, SUBJECT))
            file_under(names, name, bare);
    }

    json_t *chosen = choose(names, wanted, out, err);
    AUTO_JSON *narrowed = chosen ? json_pack("{s:O}", "manifests", chosen) : NULL;
    local->source.open = open_by_digest;
    return narrowed ? source_resolve(&local->source, narrowed, NULL, out, err) : -1;
}

static int read_saved(struct local *local, const json_t *manifest, const char *wanted,
                      struct recipe *out, struct error *err)
{
    AUTO(blob_close) struct blob config = BLOB_NONE;
    AUTO_JSON *names = json_object();
    json_t *item;
    size_t i;

    json_array_foreach (manifest, i, item) {
        const json_t *tags = json_object_get(item, "RepoTags");

        for (size_t tag = 0; tag < MAX(json_array_size(tags), 1); tag++)
            file_under(names, json_string_value(json_array_get(tags, tag)), item);
    }

    const json_t *image = json_array_get(choose(names, wanted, out, err), 0);
    AUTO_JSON *descriptor = json_pack("{s:O*}", "path", json_object_get(image, "Config"));
    local->source.open = open_by_path;
    if (!image)
        return -1;
    if (open_by_path(&local->source, descriptor, false, &config, err) < 0 ||
        !(out->config = source_read_document(&config, err)))
        return error_wrap(err, "the configuration");

    const json_t *digests = json_object_get(json_object_get(out->config, "rootfs"), "diff_ids");
    out->layers = json_array();
    json_array_foreach (json_object_get(image, "Layers"), i, item)
        json_array_append_new(out->layers, json_pack("{s:O, s:O*}", "path", item, "digest",
                                                     json_array_get(digests, i)));
    if (json_array_size(digests) != json_array_size(out->layers))
        return error_set(err, ERROR_DAMAGED,
                         "manifest.json lists %zu layers, and the configuration %zu",
                         json_array_size(out->layers), json_array_size(digests));
    return 0;
}

static json_t *describe_member(const struct unpacked_entry *entry, const char *name)
{
    g_autofree char *folder = g_path_get_dirname(name);
    g_autofree char *joined =
        entry->link ? g_strconcat(folder, "/", entry->link, NULL) : g_strdup(entry->hard_link);
    g_autofree char *link = joined ? tar_clean_path(joined) : NULL;

    if (joined)
        return json_pack("{s:o}", "link", json_text(link && strlen(link) < PATH_MAX ? link : NULL));
    return json_pack("{s:I, s:I}", "offset", (json_int_t)entry->offset, "size",
                     (json_int_t)entry->size);
}

/* Indexes the archive. Returns 1 if it may contain an image, or 0 if it is a root filesystem. */
static int list_members(struct local *local, int hangup_fd, bool *compressed, struct error *err)
{
    AUTO(unpacker_freep)
    struct unpacker *unpacker = unpack_open(UNPACK_LISTING, &local->whole, hangup_fd, err);
    g_autoptr(GRegex) expected = g_regex_new(MEMBERS, G_REGEX_RAW, 0, NULL);
    struct unpacked_entry entry;
    int found = -1;

    for (int count = 0; unpacker && (found = unpack_next(unpacker, &entry, err)) > 0; count++) {
        g_autofree char *name = strlen(entry.path) < PATH_MAX ? tar_clean_path(entry.path) : NULL;

        if (!name || !g_regex_match(expected, name, 0, NULL) || count > MEMBERS_MAX)
            return 0;
        *compressed = entry.is_compressed;
        if (*compressed && *name)
            return 1;
        json_object_set_new(local->members, name, describe_member(&entry, name));
    }
    return found < 0 ? -1 : 1;
}

/* Decompresses the archive into a spool, because its members are read in any order. */
static int decompress(struct local *local, struct budget *budget, struct error *err)
{
    AUTO(unpacker_freep)
    struct unpacker *unpacker = unpack_open(UNPACK_RAW, &local->whole, budget->hangup_fd, err);
    AUTO(blob_close) struct blob plain = { .fd = unpacker ? budget_spool(budget, err) : -1 };
    struct unpacked_entry entry;

    if (plain.fd < 0 || unpack_next(unpacker, &entry, err) < 0 ||
        budget_copy(budget, unpacker, plain.fd, &plain.size, err) < 0)
        return -1;
    budget->bytes = 0; /* The same bytes are counted again when the layers are read. */
    blob_close(&local->whole);
    local->whole = (struct blob){ .fd = take_fd(&plain.fd), .size = plain.size };
    return 0;
}

/* Returns 1 if the archive may contain an image, or 0 if it is a root filesystem. */
static int open_archive(struct local *local, struct budget *budget, struct error *err)
{
    bool compressed = false;
    int found = list_members(local, budget->hangup_fd, &compressed, err);

    if (found <= 0 || !compressed)
        return found;
    if (decompress(local, budget, err) < 0 ||
        (found = list_members(local, budget->hangup_fd, &compressed, err)) < 0)
        return -1;
    return compressed ? error_set(err, ERROR_INVALID, "it is compressed twice") : found;
}

/* Returns 1 after reading an image, or 0 if there is neither index.json nor manifest.json. */
static int read_image(struct local *local, const char *wanted, struct recipe *out,
                      struct error *err)
{
    AUTO_JSON *index = read_member(local, "index.json", err);
    AUTO_JSON *manifest =
        index || err->kind != ERROR_NOT_FOUND ? NULL : read_member(local, "manifest.json", err);

    if (!index && !manifest)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    return (index ? read_layout(local, index, wanted, out, err)
                  : read_saved(local, manifest, wanted, out, err)) < 0
               ? -1
               : 1;
}

static void free_local(struct source *source)
{
    struct local *local = (struct local *)source;

    blob_close(&local->whole);
    json_decref(local->members);
    g_free(local);
}

struct source *local_source_open(int fd, const char *wanted, struct budget *budget,
                                 struct recipe *out, struct error *err)
{
    struct local *local = g_new0(struct local, 1);
    AUTO(source_freep) struct source *source = &local->source;
    struct stat status = { 0 };

    fstat(fd, &status);
    *local = (struct local){
        .source = { .open = open_whole, .free = free_local },
        .dir = S_ISDIR(status.st_mode) ? fd : -1,
        .whole = { .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .size = (uint64_t)status.st_size },
        .members = json_object(),
    };

    int found = local->dir >= 0 ? 1 : open_archive(local, budget, err);
    if (found > 0)
        found = read_image(local, wanted, out, err);
    if (found != 0)
        return found < 0 ? NULL : TAKE(source);
    if (local->dir >= 0 || status.st_size == 0) {
        error_set(err, ERROR_INVALID,
                  local->dir >= 0 ? "the folder has no index.json, so it is no OCI layout; "
                                    "a root filesystem must be a tar archive, and docker:// "
                                    "before the name asks a registry"
                                  : "it is empty");
        return NULL;
    }
    out->layers = json_pack("[{}]");
    return TAKE(source);
}
