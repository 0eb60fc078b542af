/* What a new sandbox starts from: an image, a stage, or a snapshot with memory. */
#pragma once

#include "artifacts/artifacts.h"

struct origin {
    struct spec spec;
    struct manifest *manifest; /* a snapshot's; NULL for an image */
    struct digest manifest_id;
    char *purpose;
    bool resumes; /* its memory is restored, instead of its disk booted */
};

struct origin_result {
    bool booted;
    json_t *notes; /* an array of the caller's, to add to */
};

/* The caller of each holds the store. ERROR_NOT_SET_UP means that a setup would mend it. */
int origin_resolve(struct artifacts *artifacts, const struct spec_request *request,
                   struct origin *out, struct error *err);
void origin_clear(struct origin *origin);

/* `unusable`, if set, is an earlier result that the VMM would not load, for the reason in `err`. */
struct capture *origin_capture(struct artifacts *artifacts, const struct origin *origin,
                               const struct capture *unusable, struct origin_result *result,
                               struct error *err);
