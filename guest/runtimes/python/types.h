/* Changes to types that were written in C. Callers hold the GIL. */
#pragma once

#include "guest/runtimes/python/listing.h"

/* Sets an attribute, even of an immutable type. False with an exception set. */
bool types_patch(PyObject *type, const char *name, PyObject *value);
