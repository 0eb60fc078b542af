#include "cluster/bucket.h"

#include "store/manifest.h"

/* Has the fingerprint of the records' key, once that has been changed. */
#define KEY_NOTE "key"

enum { IDENTITY_MAX_BYTES = 4096 };

/*
 * Two clusters in one folder would each collect what the other stores. Format 1 wrote the bare id,
 * and its nodes check for that before each collection. So none of them collects after this.
 */
int bucket_check(struct cluster *cluster, struct error *err)
{
    const char *id = keyring_identity(cluster->keyring)->id.hex;
    g_autofree char *text = g_strconcat(id, " format 2", NULL);
    g_autoptr(GBytes) ours = g_bytes_new_static(text, strlen(text));
    g_autoptr(GBytes) earlier = g_bytes_new_static(id, strlen(id));
    g_autoptr(GBytes) found = s3_get(cluster->s3, CLUSTER_IDENTITY, IDENTITY_MAX_BYTES, err);

    if (!found && err->kind != ERROR_NOT_FOUND)
        return -1;
    if (!found || g_bytes_equal(found, earlier))
        return s3_put(cluster->s3, CLUSTER_IDENTITY, ours, err);
    if (!g_bytes_equal(found, ours))
        return error_set(err, ERROR_CONFLICT,
                         "%s belongs to another cluster, or etcd has lost its data; restore etcd, "
                         "or choose an empty folder",
                         cluster->config->s3);
    return 0;
}

static bool note_names(GBytes *note, const struct keys *keys)
{
    return keys && g_strcmp0(g_bytes_get_data(note, NULL), keys->fingerprint.hex) == 0;
}

int bucket_check_key(struct cluster *cluster, const struct keys *next, struct error *err)
{
    const struct identity *identity = keyring_identity(cluster->keyring);
    g_autoptr(GBytes) found = s3_get(cluster->s3, KEY_NOTE, IDENTITY_MAX_BYTES, err);

    if (!found)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    if (note_names(found, identity->current) || note_names(found, identity->previous) ||
        note_names(found, next))
        return 0;
    return error_set(err, ERROR_CONFLICT,
                     "the bucket is under another cluster key than etcd; put the latest key on the "
                     "first line of %s, and run: ramet node rekey",
                     keyring_file_name(cluster->keyring));
}

int bucket_is_under(struct cluster *cluster, const struct keys *keys, struct error *err)
{
    g_autoptr(GBytes) found = s3_get(cluster->s3, KEY_NOTE, IDENTITY_MAX_BYTES, err);

    if (!found)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    return note_names(found, keys);
}

int bucket_note_key(struct cluster *cluster, struct error *err)
{
    const char *fingerprint = keyring_identity(cluster->keyring)->current->fingerprint.hex;
    g_autoptr(GBytes) note = g_bytes_new_static(fingerprint, strlen(fingerprint));

    return s3_put(cluster->s3, KEY_NOTE, note, err);
}

/*
 * A node of format 1 that was cut off during the upgrade can store plaintext long afterwards. That
 * is of use only as long as its key opens the rows that it writes.
 */
int bucket_may_have_plaintext(struct cluster *cluster, struct error *err)
{
    const struct identity *identity = keyring_identity(cluster->keyring);

    if (identity->has_plaintext || !identity_has_key_of_format_1(identity))
        return identity->has_plaintext;

    g_autofree char *cursor = NULL;
    g_autoptr(GArray) page = s3_list(cluster->s3, store_folder_name(STORED_OBJECT), &cursor, err);
    return page ? page->len > 0 || cursor : -1;
}

char *bucket_name(enum stored_kind kind, const char *digest)
{
    return g_strjoin("/", store_folder_name(kind), digest, NULL);
}

static char *path_under(const struct keys *keys, const char *folder, const char *digest)
{
    return g_strjoin("/", folder, keys_hide(keys, digest).hex, NULL);
}

static GBytes *get_path(struct cluster *cluster, const struct keys *keys, const char *path,
                        struct error *err)
{
    g_autoptr(GBytes) sealed = s3_get(cluster->s3, path, OBJECT_MAX_BYTES, err);
    GBytes *plain = sealed ? keys_unseal(keys, path, sealed, err) : NULL;

    if (sealed && !plain)
        error_prefix(err, "in S3");
    return plain;
}

static GBytes *get_under(struct cluster *cluster, const struct keys *keys, const char *folder,
                         const char *digest, struct error *err)
{
    g_autofree char *path = path_under(keys, folder, digest);

    return get_path(cluster, keys, path, err);
}

GBytes *bucket_get(struct cluster *cluster, const char *folder, const char *digest,
                   struct error *err)
{
    const struct identity *identity = keyring_identity(cluster->keyring);
    GBytes *plain = get_under(cluster, identity->current, folder, digest, err);

    if (!plain && err->kind == ERROR_NOT_FOUND && identity->previous)
        plain = get_under(cluster, identity->previous, folder, digest, err);
    if (plain || err->kind != ERROR_NOT_FOUND)
        return plain;

    /* The record may have moved to a new key meanwhile, of which this node may not have heard. */
    struct error why; /* not `err`, which a call may change even if it succeeds */
    if (etcd_read_identity(cluster->etcd, &why) < 0) {
        *err = why;
        return NULL;
    }

    const struct keys *current = keyring_identity(cluster->keyring)->current;
    if (identity->previous || current != identity->current)
        return get_under(cluster, current, folder, digest, err);
    return NULL;
}

/* Consumes `plain`, which is NULL after a failure. */
static json_t *decode(GBytes *plain, struct error *err)
{
    g_autoptr(GBytes) text = plain;

    return text ? json_decode_object(g_bytes_get_data(text, NULL), g_bytes_get_size(text), err)
                : NULL;
}

json_t *bucket_get_json(struct cluster *cluster, const char *folder, const char *digest,
                        struct error *err)
{
    return decode(bucket_get(cluster, folder, digest, err), err);
}

json_t *bucket_get_listed(struct cluster *cluster, const char *folder, const char *name,
                          struct error *err)
{
    g_autofree char *path = g_strjoin("/", folder, name, NULL);

    return decode(get_path(cluster, keyring_identity(cluster->keyring)->current, path, err), err);
}

int bucket_check_manifest(const struct cluster *cluster, const char *id, GBytes *file,
                          struct error *err)
{
    if (digest_is_valid(id) && manifest_is_authentic(cluster->artifacts->store->key, file, id))
        return 0;
    return error_set(err, ERROR_DAMAGED, "the manifest %.64s in S3 does not match its id", id);
}

int bucket_check_record(struct cluster *cluster, const char *path, struct error *err)
{
    const struct identity *identity = keyring_identity(cluster->keyring);
    g_autoptr(GBytes) file = s3_get(cluster->s3, path, OBJECT_MAX_BYTES, err);

    if (!file)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;

    g_autoptr(GBytes) plain = keys_unseal(identity->current, path, file, err);
    if (!plain && identity->previous)
        plain = keys_unseal(identity->previous, path, file, err);
    return plain || manifest_is_authentic(cluster->artifacts->store->key, file,
                                          strrchr(path, '/') + 1)
               ? 0
               : -1;
}

GBytes *bucket_get_manifest(struct cluster *cluster, const char *id, struct error *err)
{
    g_autoptr(GBytes) file = bucket_get(cluster, store_folder_name(STORED_MANIFEST), id, err);

    return !file || bucket_check_manifest(cluster, id, file, err) < 0 ? NULL : TAKE(file);
}

int bucket_has(struct cluster *cluster, const char *folder, const char *digest, struct error *err)
{
    g_autofree char *path = path_under(keyring_identity(cluster->keyring)->current, folder, digest);

    return s3_has(cluster->s3, path, err);
}

int bucket_put(struct cluster *cluster, const char *folder, const char *digest, GBytes *plain,
               struct error *err)
{
    AUTO(keyring_end_writep) struct keys *keys = keyring_begin_write(cluster->keyring);
    g_autofree char *path = path_under(keys, folder, digest);
    g_autoptr(GBytes) sealed = keys_seal(keys, path, plain);

    return s3_put(cluster->s3, path, sealed, err);
}
