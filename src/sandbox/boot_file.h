/* A boot snapshot as files. Each part has a digest in the manifest, and is checked as it loads. */
#pragma once

#include "sandbox/capture.h"

/* Adds the memory, the device state and the manifest to the capture's folder of layers. */
int boot_file_save(struct capture *capture, struct error *err);

/* `name` is a folder in `dir`. An error names the part that is damaged. */
struct capture *boot_file_load(int dir, const char *name, const struct machine *machine,
                               struct error *err);
