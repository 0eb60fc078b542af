/* ramet's events in the form of E2B's lifecycle events, and E2B's signature. */
#pragma once

#include "base/json.h"

/* Fails, with the names that there are, unless `type` is one of E2B's. */
int payload_check_type(const char *type, struct error *err);

/* Returns E2B's name for an event of artifacts/events.h, or NULL if it is no lifecycle event. */
const char *payload_type(const json_t *event);

/* E2B names the same members in snake case for a webhook, and in camel case in its API. */
enum payload_style { PAYLOAD_FOR_WEBHOOK, PAYLOAD_FOR_API };

/* Returns a new object for an event that has a payload_type, with names as `reader` knows them. */
json_t *payload_of(const json_t *event, const char *reader, enum payload_style style);

/* Returns the UUID that stands for a tenant, or for the administrator. Free with g_free. */
char *payload_team_id(const char *tenant);

/* Returns the value of the header e2b-signature. Free with g_free. */
char *payload_signature(const char *secret, const char *body);
