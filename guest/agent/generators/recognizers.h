/* The recognizers, each of which has a file in this folder. */
#pragma once

#include "guest/agent/generators/types.h"

/* Ends with NULL. */
extern const struct recognizer *const recognizers[RECOGNIZERS_MAX + 1];
