/* The options that choose a sandbox's size and kernel. */
#pragma once

#include "base/json.h"
#include "cli/args.h"

extern const struct option_spec shape_options[];

/* As members for the "ramet" object of a request, with this process's VMM and accelerator. */
json_t *shape_from_args(const struct args *args, struct error *err);
