/*
 * A *tenant* is the name of an API key, and NULL is the administrator. What a tenant makes is
 * stored as TENANT/NAME, so tenants' names never clash. The administrator's names have no slash.
 */
#pragma once

#include "base/digest.h"

/* A name that has this tenant already stays as it is. Returns NULL if `name` is NULL. Free with
 * g_free. */
char *tenant_qualify(const char *tenant, const char *name);

/*
 * As tenant_qualify, for the name of a new thing. A slash in it ends up in the unqualified part,
 * whose check then refuses it, so nobody makes a thing for another tenant.
 */
char *tenant_new_name(const char *tenant, const char *name);

/* Returns the part of a stored name after its tenant. */
const char *tenant_unqualified(const char *name);

/* Returns NULL for a name of the administrator's. Free with g_free. */
char *tenant_of(const char *name);
bool tenant_owns(const char *tenant, const char *name);

/* Turns a digest that a client has chosen as the key of a cache into one that is the tenant's
 * alone. */
struct digest tenant_digest(const char *tenant, const char *digest);
