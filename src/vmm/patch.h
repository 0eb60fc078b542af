/*
 * A patch is the capture of a guest that has changed little: a copy of those pages, as an overlay
 * on the image that the guest runs on. A child maps the rest of that same image, and gets its own
 * copy of the pages.
 *
 * A new segment would cost several times as much, as it needs whole windows. And the pages that an
 * idle guest has changed are mostly those that its child would fault on and copy at once.
 */
#pragma once

#include "vmm/changed_pages.h"

enum { PATCH_MAX_BYTES = 4 * 1024 * 1024 };

/* Whether a capture of this running guest would be a patch, unless it changes much more. */
bool patch_is_likely(const struct vmm *vmm);

/* Sets `*patch`, unless the changes do not suit one. The vCPUs must be stopped. */
int patch_capture(struct vmm *vmm, const struct changed_pages *changed, struct memory_image **patch,
                  struct error *err);

/* Returns the bytes that the patch has copied. */
uint64_t patch_size(const struct memory_image *patch);

/* Appends a struct memory_run of MEMORY_ZEROS to `runs` for each run of the patch's pages. */
void patch_list(const struct memory_image *patch, GArray *runs);

/* Writes the pages into a VMM that has mapped the patch's base at vmm->mapped_at. */
int patch_apply(const struct memory_image *patch, const struct vmm *vmm, struct error *err);
