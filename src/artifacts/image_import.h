/* Importing container images. Any thread may call. */
#pragma once

#include "artifacts/artifacts.h"

struct image_request {
    const char *name; /* NULL takes one from the source */
    bool replace;     /* an image that has the name and came from elsewhere */

    const char *reference;   /* in a registry; or, if that is NULL: */
    int fd;                  /* a file or a folder */
    const char *path;        /* of that; NULL for an upload */
    const char *choice;      /* among its images; may be NULL, as may the next two */
    const json_t *login;     /* see struct registry_access */
    const char *authorities; /* see struct fetch_settings */
    bool only_for_use;       /* any name will do, and so will an earlier import */
    bool refresh;            /* with that: ask the registry anyway */
};

/* Returns its description. After a failure nothing is left of it. */
json_t *image_import(struct artifacts *artifacts, const struct image_request *request,
                     const struct progress *progress, struct error *err);
