/* RAMET_HOME/config.ini, read once when the daemon starts. */
#pragma once

#include "config/config_network.h"

#include <glib.h>
#include <stdint.h>

enum { CONFIG_CREDENTIAL_TIMEOUT_MS = 30 * 1000 };

struct config_credential {
    char *name;
    char *issue;  /* a command line */
    char *revoke; /* may be NULL */
    int64_t timeout_ms;
};

/* `etcd` and `s3` are both set or both NULL. Any other text may be NULL. */
struct config_cluster {
    char *etcd; /* URLs, with commas or spaces between */
    char *etcd_ca_file;
    char *etcd_certificate;
    char *etcd_key;
    char *s3; /* the URL of a bucket, or of a folder in one */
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

struct config {
    int64_t max_sandboxes;
    int64_t overcommit;       /* the guests' sizes may add up to this many times the memory */
    int64_t max_memory_bytes; /* in real use; 0 for no limit, as for the next two */
    int64_t min_free_memory_bytes;
    int64_t min_free_disk_bytes;
    int64_t max_connections; /* of each listener */
    int64_t max_image_bytes; /* unpacked; 0 for no limit */
    int64_t max_image_entries;
    int64_t reseal_timeout_ms; /* for each step */
    int64_t hook_timeout_ms;   /* for all the hooks of one event */
    int64_t store_max_bytes;   /* 0 for no limit, as for the next */
    int64_t store_min_free_bytes;
    int64_t memory_cache_bytes;
    int64_t download_cache_bytes;
    int64_t pool_ready; /* of each image in recent use */
    int64_t pool_idle_ms;
    int64_t pool_max_bytes;
    int64_t allow_shared;
    int64_t jail_enabled;
    int64_t log_json;
    int64_t log_requests;
    char *listen; /* may be NULL, as may the next three */
    char *domain;
    char *tls_certificate;
    char *tls_key;
    char *mirror;      /* of Docker Hub; may be NULL, as may the next */
    char *build_allow; /* rules, with commas or spaces between */
    int64_t build_public;
    int64_t build_step_timeout_ms;
    int64_t build_ready_timeout_ms;
    struct config_cluster cluster;
    struct config_network *network;
    struct config_credential *credentials;
    size_t credential_count;
};

/* A missing file gives the defaults. An error names its line. Clear `out` either way. */
int config_load(int home_dir, struct config *out, struct error *err);
int config_parse(GBytes *file, struct config *out, struct error *err);
void config_clear(struct config *config);

/* NULL if there is no such section. */
const struct config_credential *config_credential(const struct config *config, const char *name);
