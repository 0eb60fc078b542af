/* Imports an image on demand, for the commands that start from an image. */
#pragma once

#include "cli/cli.h"

/*
 * With --pull, imports the image that --from names unless it has been imported before, and sets the
 * request's templateID to the image's name.
 */
int image_pull_for(struct cli *cli, json_t *request, struct error *err);
