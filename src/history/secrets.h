/*
 * Keeps variables' values and credentials out of the history. A *set* is a JSON object that has the
 * texts to look for as its keys. It is never stored.
 */
#pragma once

#include "base/json.h"

/* No text of a set is longer, so this much context finds a secret that a cut has divided. */
enum { SECRETS_REACH = 256 };

/* Adds each line of a value, to be shown as ${NAME}. */
void secrets_add(json_t *set, const char *name, const char *value, size_t size);

/* Adds the values of an object of strings, which may be NULL. */
void secrets_add_variables(json_t *set, const json_t *variables);

/* Drops the oldest texts beyond `count`. */
void secrets_limit(json_t *set, size_t count);

/*
 * Returns the bytes of `text` from `start` up to `end` as a JSON string, with each secret of `sets`
 * replaced, even if only a part of it lies in that range. So is whatever has the form of a password
 * or a token. `sets` ends with NULL.
 */
json_t *secrets_hide(const json_t *const *sets, const char *text, size_t size, size_t start,
                     size_t end);

/* The same for a whole host name, which the network has put in lower case. */
json_t *secrets_hide_in_host(const json_t *const *sets, const char *host);
