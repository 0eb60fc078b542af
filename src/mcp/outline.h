/*
 * Keeps the outermost members of a JSON object that streams past, with all nested values emptied.
 * A message that is too large to parse can then still be answered under its id, wherever that is.
 */
#pragma once

#include "base/json.h"

enum { OUTLINE_MAX_BYTES = 4096 };

/* Start it zeroed. */
struct outline {
    char text[OUTLINE_MAX_BYTES];
    size_t size;
    size_t depth;
    bool in_string;
    bool escaped;
};

void outline_add(struct outline *outline, const char *bytes, size_t size);

/* Returns a new object, or NULL if the input was no object or its outline is too long. */
json_t *outline_parse(const struct outline *outline);
