/* Runs the hooks that are written in Python, and patches types. Callers hold the GIL. */
#pragma once

#include "guest/runtimes/python/listing.h"

/*
 * Arranges to hook the library once its module, `created`, has run. On failure it returns false
 * with an exception set.
 */
bool module_hook_later(enum library library, PyObject *created);

/* Sets an attribute, even of an immutable type. A failure returns false with an exception set. */
bool module_patch_type(PyObject *type, const char *name, PyObject *value);

/* Forgets the hook's modules when the interpreter ends. It calls no function of Python's. */
void module_close(void);
