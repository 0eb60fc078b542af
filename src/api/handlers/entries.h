/* What a guest says of a file, in E2B's form. */
#pragma once

#include "api/handlers/helper.h"
#include "proto/files.h"

enum { ENTRIES_MAX_BYTES = 32 * 1024 * 1024 };

/* Makes an entry from the fields of a FILES_ENTRY frame. `extended` adds the member "ramet". */
json_t *entries_parse(struct reader *fields, bool extended, struct error *err);

/*
 * Appends the helper's remaining entries to `out` as JSON text with commas between them, and
 * returns their number. `adjust`, which may be NULL, can change each entry first. Text is used
 * because the guest chooses how many entries there are, and text takes less memory.
 */
int entries_collect(struct helper *helper, bool extended, void (*adjust)(json_t *entry),
                    GString *out, struct error *err);
