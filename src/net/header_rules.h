/*
 * E2B's network.rules: the headers that a client has the host add to a guest's HTTPS requests. They
 * are kept in E2B's form, {HOST: [{transform: {headers: {NAME: VALUE}}}]}, with one rule for each
 * host. The values are secrets, so no error quotes one.
 */
#pragma once

#include "base/json.h"

/* The member of a network document. */
#define HEADER_RULES "rules"

/* What is shown in place of a value. A client that sends it back keeps the value. */
#define HEADER_RULES_MASK "<hidden>"

/* Checks a client's rules, which may be NULL, and returns them in the form that is kept. */
json_t *header_rules_parse(json_t *given, struct error *err);

/* Returns a copy with a mask for each value, or NULL if `rules` is NULL. */
json_t *header_rules_masked(const json_t *rules);

/* Replaces each mask in `rules` by the value in `before`, and fails if that has none. */
int header_rules_unmask(json_t *rules, const json_t *before, struct error *err);

/* Returns the {NAME: VALUE} for a normalised host name, or NULL if it gets no header. */
const json_t *header_rules_find(const json_t *rules, const char *host);

/* Returns the parts of those headers that no response may show. Free them with g_strfreev. */
char **header_rules_secrets(const json_t *headers);
