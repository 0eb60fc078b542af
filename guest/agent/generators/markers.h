/* Searches a file for all of the recognizers' markers in one pass. */
#pragma once

#include "guest/agent/generators/recognizers.h"

/* Sets bit N of `found[R]` where these bytes hold marker N of recognizer R. */
void markers_search(const uint8_t *data, size_t size, uint8_t found[RECOGNIZERS_MAX]);

/* The same for a part of a file. False if it cannot be read. */
bool markers_search_file(int fd, uint64_t offset, uint64_t size, uint8_t found[RECOGNIZERS_MAX]);
