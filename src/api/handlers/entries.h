/* What a guest says of a file, in E2B's form. */
#pragma once

#include "api/handlers/helper.h"
#include "proto/files.h"

/* From the fields of a FILES_ENTRY. `extended` adds "ramet". */
json_t *entries_parse(struct reader *fields, bool extended, struct error *err);

/*
 * Appends all that are left of the helper's, with commas between them, after `shape` has had each.
 * That may be NULL. Kept as text, since a guest chooses how many there are. Returns that number.
 */
int entries_collect(struct helper *helper, bool extended, void (*shape)(json_t *entry),
                    GString *out, struct error *err);
