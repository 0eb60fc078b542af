/* What the recognizer for Java shares with the reseal. */
#pragma once

#include "guest/agent/generators/types.h"

/* Reported for a JVM that may have buffered bytes from the kernel, which a reseal must outwait. */
extern const struct finding java_buffer;
