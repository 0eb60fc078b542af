#include "config/config_cluster.h"

#include "base/scope.h"
#include "base/text.h"

static int parse_name(const char *text, void *out, struct error *err)
{
    return text_check_name("the name", text, err) < 0 ? -1 : setting_parse_text(text, out, err);
}

#define URL_START "https?://([a-z0-9._-]+|\\[[0-9a-f:.]+\\])(:[0-9]{1,5})?"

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
    if (!g_regex_match_simple("^" URL_START "(/[a-z0-9_-][a-z0-9._-]*)+/?$", text, G_REGEX_CASELESS,
                              0))
        return error_set(err, ERROR_INVALID,
                         "write the server's URL, then the bucket and any folder, as in "
                         "https://s3.example.com/BUCKET/FOLDER");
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
    { "cluster", "s3", AT(s3), SETTING_OPTIONAL, parse_bucket },
    { "cluster", "s3_region", AT(s3_region), SETTING_OPTIONAL, parse_name },
    { "cluster", "s3_ca_file", AT(s3_ca_file), SETTING_OPTIONAL, setting_parse_file },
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

int config_cluster_check(const struct config_cluster *cluster, struct error *err)
{
    if (!cluster->etcd != !cluster->s3)
        return error_set(err, ERROR_INVALID, CONFIG_FILE ": [cluster] needs both 'etcd' and 's3'");
    return 0;
}

void config_cluster_clear(struct config_cluster *cluster)
{
    char *texts[] = { cluster->etcd,       cluster->etcd_ca_file, cluster->etcd_certificate,
                      cluster->etcd_key,   cluster->s3,           cluster->s3_region,
                      cluster->s3_ca_file, cluster->name,         cluster->node,
                      cluster->key_file,   cluster->listen,       cluster->advertise };

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        g_free(texts[i]);
}
