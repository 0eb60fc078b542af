/* The template that E2B's code-interpreter SDKs ask for. Its server is in the guest's runtime. */
#pragma once

#include "sandbox/supervisor.h"
#include "vm/spec.h"

/* Builds its image and the template, or whichever is missing or out of date. It blocks. */
int interpreter_setup(struct supervisor *supervisor, bool refresh, const struct progress *progress,
                      struct error *err);

/* True for the server's port, in a sandbox of this template or of one that is built on it. */
bool interpreter_serves(const struct spec *spec, int port);
