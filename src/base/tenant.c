#include "base/tenant.h"

#include <glib.h>

char *tenant_qualify(const char *tenant, const char *name)
{
    return tenant && name && !tenant_owns(tenant, name) ? g_strconcat(tenant, "/", name, NULL)
                                                        : g_strdup(name);
}

char *tenant_new_name(const char *tenant, const char *name)
{
    return name && strchr(name, '/') ? g_strconcat(tenant ? tenant : "", "/", name, NULL)
                                     : tenant_qualify(tenant, name);
}

const char *tenant_unqualified(const char *name)
{
    const char *slash = strchr(name, '/');

    return slash ? slash + 1 : name;
}

char *tenant_of(const char *name)
{
    const char *slash = strchr(name, '/');

    return slash ? g_strndup(name, (size_t)(slash - name)) : NULL;
}

bool tenant_owns(const char *tenant, const char *name)
{
    if (!tenant)
        return !strchr(name, '/');
    return g_str_has_prefix(name, tenant) && name[strlen(tenant)] == '/';
}

struct digest tenant_digest(const char *tenant, const char *digest)
{
    g_autofree char *qualified = tenant_qualify(tenant, digest);
    struct digest same = { 0 };

    if (!digest_is_valid(digest))
        return same;
    g_strlcpy(same.hex, digest, sizeof(same.hex));
    return tenant ? digest_of(qualified, strlen(qualified)) : same;
}
