/* RAMET_HOME/config.ini, read once when the daemon starts. */
#pragma once

#include "config/config_cluster.h"
#include "config/config_network.h"
#include "config/rates.h"

#include <glib.h>
#include <stdint.h>

enum { CONFIG_CREDENTIAL_TIMEOUT_MS = 30 * 1000 };

struct config_credential {
    char *name;
    char *issue;  /* a command line */
    char *revoke; /* a command line, or NULL */
    int64_t timeout_ms;
};

struct config_history {
    int64_t enabled;
    int64_t keep_ms;   /* after a sandbox's end */
    int64_t max_bytes; /* 0 for no limit, as in the next field */
    int64_t sandbox_bytes;
};

struct config {
    int64_t max_sandboxes;
    int64_t overcommit;       /* how many times over the guests may be promised the memory */
    int64_t max_memory_bytes; /* of memory in real use; 0 for no limit, as in the next two */
    int64_t min_free_memory_bytes;
    int64_t min_free_disk_bytes;
    int64_t max_connections; /* of each listener */
    int64_t max_image_bytes; /* unpacked; 0 for no limit */
    int64_t max_image_entries;
    int64_t reseal_timeout_ms; /* for each step of a reseal */
    int64_t hook_timeout_ms;   /* for all the hooks of one event */
    struct rates rates;        /* of a new sandbox that does not choose its own */
    int64_t store_max_bytes;   /* 0 for no limit, as in the next field */
    int64_t store_min_free_bytes;
    int64_t memory_cache_bytes;
    int64_t boot_cache_bytes;
    int64_t build_cache_bytes;
    int64_t download_cache_bytes;
    int64_t pool_ready; /* the most pooled VMs for each image in recent use */
    int64_t pool_idle_ms;
    int64_t pool_max_bytes;
    int64_t spare_vmms;
    int64_t allow_shared;
    int64_t jail_enabled;
    int64_t log_json;
    int64_t log_requests;
    int64_t proxy_ends_tls; /* so a listener beyond loopback speaks plain HTTP */
    char *listen;           /* may be NULL, as may the next three */
    char *domain;
    char *tls_certificate;
    char *tls_key;
    char *mirror; /* a mirror of Docker Hub, or NULL */

    char **tls_names; /* more names for a listener's own certificate, or NULL */

    /* The hosts to which a registry may lead in any range, or NULL. */
    char **redirect_hosts;

    char *build_allow; /* network rules, separated by commas or spaces; or NULL */
    int64_t build_public;
    int64_t build_step_timeout_ms;
    int64_t build_ready_timeout_ms;
    struct config_history history;
    struct config_cluster cluster;
    struct config_network *network;
    struct config_credential *credentials;
    size_t credential_count;
};

/*
 * Reads the home's config.ini. A missing file gives the defaults, and an error names the line at
 * fault. Call config_clear on `out` after a failure too.
 */
int config_load(int home_dir, struct config *out, struct error *err);
int config_parse(GBytes *file, struct config *out, struct error *err);
void config_clear(struct config *config);

/* Returns the section [credential NAME], which `config` owns, or NULL. */
const struct config_credential *config_credential(const struct config *config, const char *name);
