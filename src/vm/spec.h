/*
 * What a sandbox is made of, and passes on to its children: image, kernel, machine, defaults for
 * commands, and labels. It never changes.
 */
#pragma once

#include "base/json.h"
#include "vmm/vmm.h"

struct spec {
    json_t *document; /* as the catalog stores it; owns all below */
    struct machine machine;
    uint64_t disk_bytes;
    const char *from; /* an image or a snapshot */
    const char *image;
    const char *image_digest;
    const char *kernel;
    const char *kernel_digest;
    const char *user; /* NULL for root */
    const char *cwd;  /* NULL for / */
    json_t *env;
    json_t *labels;
    json_t *credentials; /* their names; may be NULL */
    bool runtime_hooks;
};

struct spec_request {
    const char *from;
    const char *kernel; /* NULL for the default */
    const char *vmm;    /* as for machine_choose */
    const char *accel;
    int64_t cpus; /* 0 takes the default, as for the sizes */
    int64_t memory_bytes;
    int64_t disk_bytes;
    bool boot_disk; /* of a snapshot, leaving its memory aside */
    bool no_runtime_hooks;
    json_t *env; /* may be NULL, as may the next two */
    json_t *labels;
    json_t *credentials;
};

/* Checks all but the names, against this host. */
int spec_check(const struct spec_request *request, struct error *err);

/* For a checked request. `image` and `kernel` are rows of the catalog. */
int spec_build(const struct spec_request *request, const json_t *image, const json_t *kernel,
               struct spec *out, struct error *err);

/* The document may come from an archive, so only values that a request could have are taken. */
int spec_load(json_t *document, struct spec *out, struct error *err);

/* Its document without the variables, labels and credentials. */
json_t *spec_impersonal(const struct spec *spec);
void spec_copy(const struct spec *spec, struct spec *out);
void spec_clear(struct spec *spec);

/* Checks that each name in a map of strings can be an environment variable's. */
int spec_check_env(json_t *env, struct error *err);

/* The same, and that all of them are not too much for a sandbox. */
int spec_check_variables(json_t *env, struct error *err);

/* Appends NAME=VALUE for each, to be freed by g_free. `env` may be NULL. */
void spec_add_environment(json_t *env, GPtrArray *entries);
