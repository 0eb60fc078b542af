/* The [cluster] section. */
#pragma once

#include "config/setting.h"

/* `etcd` and `s3` are both set or both NULL. Any other string may be NULL. */
struct config_cluster {
    char *etcd; /* URLs, separated by commas or spaces */
    char *etcd_ca_file;
    char *etcd_certificate;
    char *etcd_key;
    char *s3; /* the URL of a bucket, or of a folder in a bucket */
    char *s3_region;
    char *s3_ca_file;
    char *name;
    char *node;
    char *key_file;
    char *listen;
    char *advertise;
    int64_t lease_ms;
    int64_t cache_bytes;
    int64_t collect_ms;
};

extern const struct setting config_cluster_settings[];

int config_cluster_check(const struct config_cluster *cluster, struct error *err);
void config_cluster_clear(struct config_cluster *cluster);
