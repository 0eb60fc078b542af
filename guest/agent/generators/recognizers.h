/* The recognizers, each of which has a file in this folder. */
#pragma once

#include "agent/generators/scan.h"

/* Ends with NULL. */
extern const struct recognizer *const recognizers[];
