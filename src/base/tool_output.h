/* What a program prints about itself. It is asked once, and again when it has been replaced. */
#pragma once

#include "base/error.h"

/* The lines that `argv` prints, which depend on the file `subject`. Free with g_strfreev. */
char **tool_output(const char *const *argv, const char *subject, struct error *err);
