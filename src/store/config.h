/* RAMET_HOME/config.ini, read once when the daemon starts. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdint.h>

struct config {
    int64_t max_sandboxes;
    int64_t reseal_timeout_ms; /* for each step */
};

/* A missing file gives the defaults. An error names its line. */
int config_load(int home_dir, struct config *out, struct error *err);
int config_parse(GBytes *file, struct config *out, struct error *err);
