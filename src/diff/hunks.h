/* Makes the patches of guests' files, with one run of GNU diff in the jail. */
#pragma once

#include "base/error.h"
#include "base/unified_diff.h"

struct hunks_job {
    struct patch_pair pair;
    GString *patch; /* is appended to */
};

/* `jobs` has items of struct hunks_job. `scratch` is a folder for their files. Blocks. */
int hunks_make(const GArray *jobs, int scratch, int hangup_fd, struct error *err);
