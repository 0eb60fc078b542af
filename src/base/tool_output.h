/* A cache of what programs print about themselves, such as their version or their libraries. */
#pragma once

#include "base/error.h"

/*
 * Returns the lines that `argv` prints, or NULL. Free them with g_strfreev. The program runs, and
 * the call blocks, only the first time and after the file `subject` or any library has changed.
 */
char **tool_output(const char *const *argv, const char *subject, struct error *err);
