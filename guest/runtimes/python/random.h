/* The hook for Python's own `random`. */
#pragma once

#include "guest/runtimes/python/listing.h"

/* Installs the hook just before `random` runs. If it returns false, an exception may be set. */
bool random_install(void);
