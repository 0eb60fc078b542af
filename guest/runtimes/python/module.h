/* Runs the hooks that are written in Python. Callers hold the GIL. */
#pragma once

#include "guest/runtimes/python/listing.h"

/* Has the library hooked once `created`, its module, has run. False with an exception set. */
bool module_hook_later(enum library library, PyObject *created);

/* Sets an attribute, even of an immutable type. False with an exception set. */
bool module_patch_type(PyObject *type, const char *name, PyObject *value);

/* For the end of the interpreter. Calls nothing of Python's. */
void module_close(void);
