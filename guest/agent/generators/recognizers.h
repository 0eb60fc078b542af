/* The table of all recognizers. scan.h says how to write a recognizer. */
#pragma once

#include "guest/agent/generators/types.h"

/* Ends with NULL. */
extern const struct recognizer *const recognizers[RECOGNIZERS_MAX + 1];
