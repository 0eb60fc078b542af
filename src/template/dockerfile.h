/* Builds an image from a Dockerfile: its bases, its cache and its result. */
#pragma once

#include "template/buildkit.h"

/* Fills all of `out` but the context and the key, which must be set. It borrows from `body`. */
int dockerfile_read_request(const json_t *body, struct dockerfile_request *out, struct error *err);

/*
 * Blocks for the build, and returns the image's description. If a registry wants a login that the
 * request lacks, returns {login_needed: {reference, message}} instead.
 */
json_t *dockerfile_build(struct supervisor *supervisor, const struct dockerfile_request *request,
                         const struct progress *progress, struct error *err);
