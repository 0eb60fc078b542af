/* One build, from its plan to its snapshots. It blocks. */
#pragma once

#include "sandbox/supervisor.h"
#include "template/plan.h"

/* After a failure `*reached` is 0 for the base, a step's number, or beyond them for the start. */
int builder_run(struct supervisor *supervisor, const struct plan *plan,
                const struct progress *progress, size_t *reached, struct error *err);
