/*
 * E2B installs systemd and some tools into every image before a build's first step. ramet installs
 * them only into a build that turns out to need them. Every call may block.
 */
#pragma once

#include "template/build_sandbox.h"

enum provision { PROVISION_TOOLS = 1, PROVISION_SYSTEMD = 2 };

/* Returns the provision with the program that a failed command did not find, or 0. */
unsigned provision_lacked(const struct error *failure);

/*
 * Whether Docker's service is enabled, with no systemd to start it. Other services are left out,
 * since a recipe may start those by itself, on the same ports.
 */
bool provision_docker_is_stranded(struct build_sandbox *sandbox);

/* Installs a set of provisions with the image's apt-get. */
int provision_install(struct build_sandbox *sandbox, unsigned provisions, struct error *err);
