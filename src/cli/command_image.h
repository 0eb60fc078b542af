/* Importing an image, for the commands that start from one. */
#pragma once

#include "cli/cli.h"

/* With --pull, imports the request's templateID unless that was done before, and puts the image's
 * name there. */
int image_pull_for(struct cli *cli, json_t *request, struct error *err);
