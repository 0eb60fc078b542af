#include "config/config_cluster.h"

#include "base/scope.h"
#include "base/text.h"

static int parse_name(const char *text, void *out, struct error *err)
{
    return text_check_name("the name", text, err) < 0 ? -1 : setting_parse_text(text, out, err);
}

#define URL_START "https?://([a-z0-9._-]+|\\[[0-9a-f:.]+\\])(:[0-9]{1,5})?"

#define BUCKET_ADVICE                                                \
    "write the server's URL, then the bucket and any folder, as in " \
    "https://s3.example.com/BUCKET/FOLDER"

/* S3 at AWS. The first group is the bucket, and the second is the region. Both may be missing. */
#define AWS_URL                                                                            \
    "^https?://([^/"                                                                       \
    "]+\\.)?s3(?:-fips|-accelerate)?(?:\\.dualstack)?(?:[.-]([a-z]+(?:-[a-z]+)+-[0-9]+))?" \
    "\\.amazonaws\\.com(?:\\.cn)?(?::[0-9]+)?(?:/|$)"

static int parse_etcd(const char *text, void *out, struct error *err)
{
    if (!g_regex_match_simple("^" URL_START "/?([, ]+" URL_START "/?)*,?$", text, G_REGEX_CASELESS,
                              0))
        return error_set(err, ERROR_INVALID,
                         "write URLs with commas between, as in https://etcd1.example.com:2379");
    return setting_parse_text(text, out, err);
}

static int parse_bucket(const char *text, void *out, struct error *err)
{
    if (!g_regex_match_simple("^" URL_START "(/[a-z0-9_-][a-z0-9._-]*)*/?$", text, G_REGEX_CASELESS,
                              0))
        return error_set(err, ERROR_INVALID, BUCKET_ADVICE);
    return setting_parse_text(text, out, err);
}

static int parse_lease(const char *text, void *out, struct error *err)
{
    if (text_parse_duration(text, out, err) < 0)
        return -1;
    if (*(int64_t *)out < 3000 || *(int64_t *)out > 3600000 || *(int64_t *)out % 1000)
        return error_set(err, ERROR_INVALID, "choose whole seconds, from 3s to 1h");
    return 0;
}

#define AT(member) offsetof(struct config_cluster, member)

const struct setting config_cluster_settings[] = {
    { "cluster", "etcd", AT(etcd), SETTING_OPTIONAL, parse_etcd },
    { "cluster", "etcd_ca_file", AT(etcd_ca_file), SETTING_OPTIONAL, setting_parse_file },
    { "cluster", "etcd_certificate", AT(etcd_certificate), SETTING_OPTIONAL, setting_parse_file },
    { "cluster", "etcd_key", AT(etcd_key), SETTING_OPTIONAL, setting_parse_file },
    { "cluster", "etcd_user", AT(etcd_user), SETTING_OPTIONAL, setting_parse_text },
    { "cluster", "etcd_password_file", AT(etcd_password_file), SETTING_OPTIONAL,
      setting_parse_file },
    { "cluster", "s3", AT(s3), SETTING_OPTIONAL, parse_bucket },
    { "cluster", "s3_region", AT(s3_region), SETTING_OPTIONAL, parse_name },
    { "cluster", "s3_ca_file", AT(s3_ca_file), SETTING_OPTIONAL, setting_parse_file },
    { "cluster", "s3_virtual_host", AT(s3_virtual_host), false, setting_parse_switch },
    { "cluster", "s3_instance_role", AT(s3_instance_role), false, setting_parse_switch },
    { "cluster", "name", AT(name), SETTING_OPTIONAL, parse_name },
    { "cluster", "node", AT(node), SETTING_OPTIONAL, parse_name },
    { "cluster", "key_file", AT(key_file), SETTING_OPTIONAL, setting_parse_file },
    { "cluster", "listen", AT(listen), SETTING_OPTIONAL, setting_parse_text },
    { "cluster", "advertise", AT(advertise), SETTING_OPTIONAL, setting_parse_text },
    { "cluster", "lease", AT(lease_ms), 15000, parse_lease },
    { "cluster", "cache", AT(cache_bytes), 20 * GIB, setting_parse_size },
    { "cluster", "collect_every", AT(collect_ms), 3600000, setting_parse_timeout },
    { 0 },
};

const char *config_cluster_name(const struct config_cluster *cluster)
{
    return cluster->name ? cluster->name : "default";
}

/* Returns a group of AWS_URL, or NULL if the URL has none. */
static char *aws_part(const char *url, int group)
{
    g_autoptr(GRegex) regex = g_regex_new(AWS_URL, G_REGEX_CASELESS, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    g_autofree char *part =
        g_regex_match(regex, url, 0, &match) ? g_match_info_fetch(match, group) : NULL;

    return part && *part ? TAKE(part) : NULL;
}

bool config_cluster_is_virtual_host(const struct config_cluster *cluster)
{
    g_autofree char *bucket = aws_part(cluster->s3, 1);

    return cluster->s3_virtual_host || bucket;
}

char *config_cluster_region(const struct config_cluster *cluster)
{
    char *region = cluster->s3_region ? g_strdup(cluster->s3_region) : aws_part(cluster->s3, 2);

    return region ? region : g_strdup("us-east-1");
}

int config_cluster_check(const struct config_cluster *cluster, struct error *err)
{
    if (!cluster->etcd != !cluster->s3)
        return error_set(err, ERROR_INVALID, CONFIG_FILE ": [cluster] needs both 'etcd' and 's3'");
    if (!cluster->etcd_user != !cluster->etcd_password_file)
        return error_set(err, ERROR_INVALID,
                         CONFIG_FILE ": [cluster] needs both 'etcd_user' and 'etcd_password_file'");
    if (cluster->s3 &&
        g_regex_match_simple("^" URL_START "/?$", cluster->s3, G_REGEX_CASELESS, 0) &&
        !config_cluster_is_virtual_host(cluster))
        return error_set(err, ERROR_INVALID,
                         CONFIG_FILE
                         ": s3 under [cluster]: " BUCKET_ADVICE
                         "; if the host's name has the bucket, set s3_virtual_host = true");
    return 0;
}

void config_cluster_clear(struct config_cluster *cluster)
{
    char *texts[] = { cluster->etcd,
                      cluster->etcd_ca_file,
                      cluster->etcd_certificate,
                      cluster->etcd_key,
                      cluster->s3,
                      cluster->s3_region,
                      cluster->s3_ca_file,
                      cluster->name,
                      cluster->node,
                      cluster->key_file,
                      cluster->listen,
                      cluster->advertise,
                      cluster->etcd_user,
                      cluster->etcd_password_file };

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        g_free(texts[i]);
}
