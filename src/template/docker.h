/* The image with Docker's engine, and the template in which that engine runs. Both calls block. */
#pragma once

#include "sandbox/supervisor.h"

/* Installs DOCKER_IMAGE unless it is there. `refresh` builds it anew. */
int docker_setup_image(struct artifacts *artifacts, bool refresh, const struct progress *progress,
                       struct error *err);

/* Also builds DOCKER_TEMPLATE. */
int docker_setup(struct supervisor *supervisor, bool refresh, const struct progress *progress,
                 struct error *err);
