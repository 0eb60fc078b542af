#include "cluster/bucket.h"

enum { IDENTITY_MAX_BYTES = 4096 };

/*
 * Two clusters in one folder would each collect what the other stores. Format 1 wrote the bare id,
 * and its nodes check for that before each collection. So none of them collects after this.
 */
int bucket_check(struct cluster *cluster, struct error *err)
{
    g_autofree char *text = g_strconcat(cluster->id, " format 2", NULL);
    g_autoptr(GBytes) ours = g_bytes_new_static(text, strlen(text));
    g_autoptr(GBytes) earlier = g_bytes_new_static(cluster->id, strlen(cluster->id));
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

char *bucket_name(enum stored_kind kind, const char *digest)
{
    return g_strjoin("/", store_folder_name(kind), digest, NULL);
}

static bool matches(const struct cluster *cluster, enum stored_kind kind, const char *digest,
                    GBytes *bytes)
{
    if (kind == STORED_MANIFEST)
        return manifest_is_authentic(cluster->keys.manifests, bytes, digest);
    return strcmp(digest_of(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)).hex, digest) ==
           0;
}

static GBytes *get_checked(struct cluster *cluster, enum stored_kind kind, const char *digest,
                           size_t most_bytes, struct error *err)
{
    if (!digest_is_valid(digest)) {
        error_set(err, ERROR_DAMAGED, "a digest is malformed");
        return NULL;
    }

    g_autofree char *name = bucket_name(kind, digest);
    g_autoptr(GBytes) bytes = s3_get(cluster->s3, name, most_bytes, err);
    if (!bytes || matches(cluster, kind, digest, bytes))
        return TAKE(bytes);
    error_set(err, ERROR_DAMAGED, "%s in S3 does not match its digest%s", name,
              kind == STORED_MANIFEST ? " under the cluster key" : "");
    return NULL;
}

GBytes *bucket_get_object(struct cluster *cluster, const char *digest, struct error *err)
{
    return get_checked(cluster, STORED_OBJECT, digest, OBJECT_MAX_BYTES, err);
}

GBytes *bucket_get_manifest(struct cluster *cluster, const char *id, struct error *err)
{
    return get_checked(cluster, STORED_MANIFEST, id, MANIFEST_MAX_BYTES, err);
}

json_t *bucket_get_sealed(struct cluster *cluster, const char *folder, const char *digest,
                          struct error *err)
{
    g_autofree char *name = g_strjoin("/", folder, digest, NULL);
    g_autoptr(GBytes) sealed = s3_get(cluster->s3, name, OBJECT_MAX_BYTES, err);
    json_t *value = sealed ? keys_unseal(&cluster->keys, name, sealed, err) : NULL;

    if (sealed && !value)
        error_wrap(err, "in S3");
    return value;
}

int bucket_put_sealed(struct cluster *cluster, const char *folder, const char *digest,
                      const json_t *value, struct error *err)
{
    g_autofree char *name = g_strjoin("/", folder, digest, NULL);
    g_autoptr(GBytes) sealed = keys_seal(&cluster->keys, name, value);

    return s3_put(cluster->s3, name, sealed, err);
}
