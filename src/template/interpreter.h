/* The template that E2B's code-interpreter SDKs ask for. Its server is in the guest's runtime. */
#pragma once

#include "sandbox/supervisor.h"
#include "vm/spec.h"

/* Builds the interpreter's image and template, if they are missing or out of date. Blocks. */
int interpreter_setup(struct supervisor *supervisor, bool refresh, const struct progress *progress,
                      struct error *err);

/* True if `port` is the server's, and `spec` is of this template or of a template built on it. */
bool interpreter_serves(const struct spec *spec, int port);
