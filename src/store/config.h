/* RAMET_HOME/config.ini, read once when the daemon starts. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdint.h>

struct config {
    int64_t max_sandboxes;
    int64_t reseal_timeout_ms; /* for each step */
    int64_t store_max_bytes;   /* 0 for no limit, as for the next */
    int64_t store_min_free_bytes;
    int64_t memory_cache_bytes;
    int64_t pool_ready; /* of each image in recent use */
    int64_t pool_idle_ms;
    int64_t pool_max_bytes;
};

/* A missing file gives the defaults. An error names its line. */
int config_load(int home_dir, struct config *out, struct error *err);
int config_parse(GBytes *file, struct config *out, struct error *err);
