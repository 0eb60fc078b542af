/*
 * Keeps the outermost members of a message that streams past, or of each message in a batch, with
 * all nested values emptied. A request that cannot be parsed can then still be answered under its
 * id, wherever that is.
 */
#pragma once

#include "base/json.h"

enum { OUTLINE_MAX_BYTES = 32 * 1024 };

/* Start it zeroed. */
struct outline {
    char text[OUTLINE_MAX_BYTES];
    size_t size;
    size_t depth;
    bool in_string;
    bool escaped;
};

void outline_add(struct outline *outline, const char *bytes, size_t size);

/* Returns a new object or array, or NULL if the outline is neither or is too long. */
json_t *outline_parse(const struct outline *outline);
