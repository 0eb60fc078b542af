/*
 * What a sandbox is made of, and passes on to its children: image, kernel, machine, rates,
 * defaults for commands, and labels. A spec never changes.
 */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "config/rates.h"
#include "vmm/vmm.h"

#define DEFAULT_CPUS 2
#define DEFAULT_MEMORY_BYTES GIB
#define DEFAULT_DISK_BYTES (10 * GIB)

/* Whether a boot starts the image's systemd. */
enum init_mode { INIT_NONE, INIT_REQUIRED, INIT_IF_PRESENT };

struct spec {
    json_t *document; /* the spec as the catalog stores it; owns the pointers below */
    struct machine machine;
    uint64_t disk_bytes;
    struct rates rates;
    const char *from;      /* the name of an image or a snapshot */
    const char *from_disk; /* that snapshot's origin_disk_id; NULL for an image, and in 0.1.0 */
    const char *image;
    const char *image_digest;
    const char *kernel;
    const char *kernel_digest;
    const char *modules_digest; /* the kernel's modules as an image; NULL on older hardware */
    const char *user;           /* NULL for root */
    const char *cwd;            /* NULL for / */
    bool personal_cwd;          /* through E2B's API, users other than `user` start at home */
    json_t *env;
    json_t *labels;
    json_t *credentials; /* an array of names, or NULL */
    bool runtime_hooks;
    enum init_mode init;
    json_t *mounts;       /* see mounts.h; may be NULL */
    json_t *image_config; /* the image's Entrypoint, Cmd and Healthcheck, or NULL */
    json_t *entrypoint;   /* the command that each boot starts, as an array; or NULL */
};

struct spec_request {
    const char *from;
    const char *kernel; /* NULL for the default */
    const char *vmm;    /* as for machine_choose */
    const char *accel;
    int64_t cpus; /* 0 takes the default, as for the next two */
    int64_t memory_bytes;
    int64_t disk_bytes;
    struct rates rates; /* never taken from a snapshot */
    bool boot_disk;     /* boots a snapshot's disk, and ignores its memory */
    bool no_runtime_hooks;
    enum init_mode init;
    bool no_init; /* overrules a snapshot's `init` */
    bool entrypoint;
    json_t *arguments;     /* with `entrypoint`, an array that replaces the image's Cmd; or NULL */
    json_t *mounts;        /* as in a spec; or NULL */
    uint64_t mounts_bytes; /* the least size of their device, which a VM may have without them */
    json_t *env;           /* may be NULL, as may the next two */
    json_t *labels;
    json_t *credentials;
};

/* Reads the VMM and the sizes that a client asks for. A missing field leaves its member alone. */
int spec_read_machine(const json_t *fields, struct spec_request *request, struct error *err);

/* Checks a request against this host. Does not look up the names of the image or the kernel. */
int spec_check(const struct spec_request *request, struct error *err);

/*
 * Builds the spec for a request that passed spec_check. `image` and `kernel` are catalog rows. The
 * kernel of saved memory also has the member "hardware", with the version that it runs on.
 */
int spec_build(const struct spec_request *request, const json_t *image, const json_t *kernel,
               struct spec *out, struct error *err);

/*
 * Fills `out` from a stored document, and takes a reference to the document. The document may come
 * from an archive, so only values that a request could have are accepted.
 */
int spec_load(json_t *document, struct spec *out, struct error *err);

/* Returns a copy of the document without variables, labels, credentials, entrypoint and rates. */
json_t *spec_impersonal(const struct spec *spec);
void spec_copy(const struct spec *spec, struct spec *out);
void spec_clear(struct spec *spec);

/* Checks that each key in a map of strings is a valid name for an environment variable. */
int spec_check_env(json_t *env, struct error *err);

/* As spec_check_env, and also checks the total size against a sandbox's limit. */
int spec_check_variables(json_t *env, struct error *err);

/* Appends NAME=VALUE for each variable, to be freed by g_free. `env` may be NULL. */
void spec_add_environment(json_t *env, GPtrArray *entries);
