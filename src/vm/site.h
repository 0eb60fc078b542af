/* Opens the stored files that a VM's read-only devices show. */
#pragma once

#include "store/store.h"
#include "vm/spec.h"
#include "vm/vm.h"

/* Checks and opens the spec's image and its kernel's modules. Close them after a failure too. */
int site_open_images(struct store *store, const struct spec *spec, struct vm_site *site,
                     struct error *err);
void site_close_images(struct vm_site *site);

/* As site_open_images, with the spec's mounts. A boot goes without, so that others can share it. */
int site_open_all(struct store *store, const struct spec *spec, struct vm_site *site,
                  struct error *err);

/*
 * Adds the spec's mounts to a site whose images are open, unless they are damaged. site_fill_mounts
 * reports that.
 */
void site_try_mounts(struct store *store, const struct spec *spec, struct vm_site *site);

/* Whether the layer files of the spec's mounts may have earlier contents, which no guest sees. */
bool site_mounts_have_history(struct store *store, const struct spec *spec);

/*
 * Gives the spec's mounts to a VM that was started without them. Its VMM sees their whole layer
 * files, so if they have history, its guest must have run nothing that could take the VMM over.
 */
int site_fill_mounts(struct store *store, const struct spec *spec, struct vm *vm,
                     struct error *err);
