/* Replaces text in the bytes of a file, and leaves every other byte as it is. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>

enum { EDIT_MAX_BYTES = 16 * 1024 * 1024 };

/*
 * Unless either text has a carriage return, a newline in `old_text` matches any line break, and one
 * in `new_text` becomes the break of the line on which the match starts.
 */
struct edit {
    const char *old_text; /* Not empty. */
    const char *new_text;
    bool replace_all; /* Without it, `old_text` must be in just one place. */
};

/* Returns the new contents, and sets `*count` to the number of replacements. */
GBytes *edit_apply(const struct edit *edit, GBytes *file, size_t *count, struct error *err);
