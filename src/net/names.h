/* Remembers which names one guest has lately resolved to which addresses. Any thread may call. */
#pragma once

#include "net/policy.h"

struct names;

/* Returns a copy of `other`, or an empty cache if `other` is NULL. */
struct names *names_new(struct names *other);
void names_free(struct names *names);

void names_add(struct names *names, uint32_t address, const char *name);

/* Whether `matches` accepts any name that has resolved to this address. */
bool names_any(struct names *names, uint32_t address,
               bool (*matches)(const void *data, const char *name), const void *data);

/*
 * Sets `name` to the latest name that resolved to this address, preferring a name that the policy
 * allows. `name` is empty if the address is unknown.
 */
void names_find(struct names *names, struct endpoint to, const struct policy *policy,
                char name[POLICY_NAME_BYTES]);
