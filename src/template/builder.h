/* Carries out one build, from its plan to its snapshots, and skips what is in the build cache. */
#pragma once

#include "sandbox/supervisor.h"
#include "template/plan.h"

/*
 * Blocks until the build has ended. `*reached` says where a build failed: 0 for the base, a step's
 * number, or one more than the last step for the start command and the snapshot.
 */
int builder_run(struct supervisor *supervisor, const struct plan *plan,
                const struct progress *progress, size_t *reached, struct error *err);
