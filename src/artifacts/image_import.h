/* Importing container images. Any thread may call. */
#pragma once

#include "artifacts/api_keys.h"

struct image_request {
    const struct api_key *api_key; /* NULL for the administrator */
    const char *name;              /* as it is stored; NULL derives a name from the source */
    bool replace;                  /* may replace an image of this name from another source */

    const char *reference;   /* an image in a registry, or NULL to read `fd` */
    int fd;                  /* a file or a folder */
    const char *path;        /* the path of `fd`; NULL for an upload */
    const char *choice;      /* which of the images in `fd`; may be NULL, as may the next two */
    const json_t *login;     /* see struct registry_access */
    const char *authorities; /* see struct fetch_settings */
    bool only_for_use;       /* any name will do, and so will an earlier import */
    bool refresh;            /* with `only_for_use`, asks the registry anyway */
    bool as_base;            /* with `only_for_use`, takes no name that another FROM could mean */
    json_t *build;           /* for the result of a Dockerfile, what it was made from; or NULL */
};

/* Blocks for the import, and returns the image's description. A failure leaves nothing behind. */
json_t *image_import(struct artifacts *artifacts, const struct image_request *request,
                     const struct progress *progress, struct error *err);

/* Fails if the import of a build's result could not take request->name now. */
int image_import_check_name(struct artifacts *artifacts, const struct image_request *request,
                            struct error *err);
