/* One step of a build, carried out. */
#pragma once

#include "template/build_sandbox.h"
#include "template/plan.h"

/* True if its result is worth a stage. The others are quickly done again. */
bool step_is_kept(const json_t *step);

/* For the log. The values of ENV are left out. Free with g_free. */
char *step_describe(const json_t *step);

int step_run(struct build_sandbox *build_sandbox, const json_t *step, struct error *err);
