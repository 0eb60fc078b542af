/* The network of a sandbox that starts from a snapshot. */
#pragma once

#include "base/json.h"

/* The parts of a network document that a request has left to the snapshot. */
enum { INHERIT_RULES = 1, INHERIT_PUBLIC_TRAFFIC = 2 };

/*
 * Returns a new document: `asked`, with the `parts` taken from `saved`, which is the document of
 * the snapshot's sandbox, or NULL. `saved` may come from an archive, so it can only restrict: it
 * grants no broker and opens no closed range. Its ceiling is left out. What the user should know is
 * appended to `notes`.
 */
json_t *inherit_network(json_t *asked, unsigned parts, json_t *saved, json_t *notes,
                        struct error *err);
