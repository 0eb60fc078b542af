/* The helper "diff-look" of proto/diff.h. */
#pragma once

#include "base/error.h"

int diff_look(char **argv, struct error *err);
