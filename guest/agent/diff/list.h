/* The helper "diff-list" of proto/diff.h. */
#pragma once

#include "base/error.h"

int diff_list(char **argv, struct error *err);
