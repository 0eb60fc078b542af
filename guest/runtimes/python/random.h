/* The hook for Python's own `random`. */
#pragma once

#include "runtimes/python/listing.h"

/* Returns false with an exception set. */
bool random_install(void);

/* A member that is a number, or -1 with an exception set. */
long attribute_number(PyObject *object, const char *name);
