/* The [cluster] section. */
#pragma once

#include "config/setting.h"

#include <stdbool.h>

/* `etcd` and `s3` are both set or both NULL. Any other string may be NULL. */
struct config_cluster {
    char *etcd; /* URLs, separated by commas or spaces */
    char *etcd_ca_file;
    char *etcd_certificate;
    char *etcd_key;
    char *etcd_user; /* set together with the next */
    char *etcd_password_file;
    char *s3; /* the URL of a bucket, or of a folder in a bucket */
    char *s3_region;
    char *s3_ca_file;
    char *name;
    char *node;
    char *key_file;
    char *listen;
    char *advertise;
    int64_t s3_virtual_host; /* see config_cluster_is_virtual_host */
    int64_t s3_instance_role;
    int64_t lease_ms;
    int64_t cache_bytes;
    int64_t collect_ms;
};

extern const struct setting config_cluster_settings[];

const char *config_cluster_name(const struct config_cluster *cluster);

/* Whether the host name in `s3` names the bucket, as opposed to the first part of the path. */
bool config_cluster_is_virtual_host(const struct config_cluster *cluster);

/* The region for S3: the setting, or else the one in a host name of AWS's. Free with g_free. */
char *config_cluster_region(const struct config_cluster *cluster);

int config_cluster_check(const struct config_cluster *cluster, struct error *err);
void config_cluster_clear(struct config_cluster *cluster);
