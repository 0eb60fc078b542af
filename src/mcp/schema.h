/* The part of JSON Schema that tools.json uses. */
#pragma once

#include "base/json.h"

/* Replaces each {"$ref": NAME} by that member of `parts`, since not every client follows one. */
json_t *schema_expand(const json_t *value, const json_t *parts);

/* Checks a tool's arguments and fills in their defaults. The error is written for a model to act
 * on. */
int schema_apply(const json_t *schema, json_t *arguments, struct error *err);
