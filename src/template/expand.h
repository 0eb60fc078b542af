/* Variables in the arguments of ENV, WORKDIR, USER and COPY. No shell reads them. */
#pragma once

#include "base/json.h"

/*
 * Replaces $NAME, ${NAME}, and ${NAME:-WORD} and ${NAME:+WORD} with the colon or without, from the
 * map `variables`. \$ is a dollar sign. Free with g_free.
 */
char *expand_variables(const char *text, const json_t *variables, struct error *err);
