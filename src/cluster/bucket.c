#include "cluster/bucket.h"

enum { IDENTITY_MAX_BYTES = 4096 };

/* Two clusters in one folder would each collect what the other stores. */
int bucket_check(struct cluster *cluster, struct error *err)
{
    g_autoptr(GBytes) ours = g_bytes_new(cluster->id, strlen(cluster->id));
    g_autoptr(GBytes) found = s3_get(cluster->s3, CLUSTER_IDENTITY, IDENTITY_MAX_BYTES, err);

    if (!found)
        return err->kind == ERROR_NOT_FOUND ? s3_put(cluster->s3, CLUSTER_IDENTITY, ours, err) : -1;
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
    return get_checked(cluster, STORED_OBJECT, digest, STORE_OBJECT_MAX_BYTES, err);
}

GBytes *bucket_get_manifest(struct cluster *cluster, const char *id, struct error *err)
{
    return get_checked(cluster, STORED_MANIFEST, id, MANIFEST_MAX_BYTES, err);
}
