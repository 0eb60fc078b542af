/* The addresses that one guest has lately been given, and for which names. Any thread may call. */
#pragma once

#include "net/policy.h"

struct names;

/* Starts as a copy of `other`, which may be NULL. */
struct names *names_new(struct names *other);
void names_free(struct names *names);

void names_add(struct names *names, uint32_t address, const char *name);

/* The latest name for this address, preferring one that the policy allows. Else leaves it empty. */
void names_find(struct names *names, struct endpoint to, const struct policy *policy,
                char name[POLICY_NAME_BYTES]);
