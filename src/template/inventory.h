/*
 * Templates and their builds, as E2B describes them. What is stored comes from the catalog, and
 * the rest from the builds that this daemon remembers. Any thread may call.
 */
#pragma once

#include "template/builds.h"

/* E2B's clients choose their calls by this version, the first that has all of the calls. */
#define ENVD_VERSION "0.6.4"

/* Returns every template that the key sees and that has a finished build, sorted by name. */
json_t *inventory_templates(struct artifacts *artifacts, const struct api_key *key,
                            struct error *err);

/* Returns one template, with "defaultBuild" and with all of its "builds", the newest first. */
json_t *inventory_template(struct artifacts *artifacts, struct builds *builds, const char *name,
                           struct error *err);
