/* The hook for Python's own `random`. */
#pragma once

#include "guest/runtimes/python/listing.h"

/* For when `random` is about to run. If it returns false, an exception may be set. */
bool random_install(void);
