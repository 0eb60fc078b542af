#include "image/oci/reach.h"

#include "base/scope.h"

#include <glib.h>
#include <netdb.h>

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

void reach_clear(struct reach *reach)
{
    g_clear_pointer(&reach->origin, g_free);
}

static struct whereabouts locate(const struct sockaddr *address)
{
    const struct closed_range *range = closed_range_of(address);

    return (struct whereabouts){ range,
                                 (range && range->is_loopback) || closed_is_own_address(address) };
}

static struct addrinfo *resolve(const char *host)
{
    struct addrinfo *found = NULL;

    return getaddrinfo(host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found) == 0
               ? found
               : NULL;
}

void reach_note_registry(struct reach *reach, const char *origin, const char *host, bool is_proxied)
{
    AUTO(freeaddrinfop) struct addrinfo *found = resolve(host);

    reach->origin = g_strdup(origin);
    reach->is_proxied = is_proxied;
    if (found)
        reach->registry = locate(found->ai_addr);
}

static const char *refuse(struct whereabouts registry, struct whereabouts target)
{
    if (target.is_host && !(target.range && target.range->is_loopback))
        return registry.is_host ? NULL : CLOSED_HOST;
    return target.range && target.range != registry.range ? target.range->what : NULL;
}

const char *reach_refuse_address(const struct reach *reach, const char *origin,
                                 const struct sockaddr *address)
{
    if (!reach->origin)
        return NULL;

    const struct whereabouts registry =
        reach->is_proxied ? (struct whereabouts){ 0 } : reach->registry;
    const struct whereabouts target = locate(address);

    /*
     * Otherwise a name could first lead into a closed range, and so open that range, and then to a
     * server outside that chooses the redirects.
     */
    if (strcmp(origin, reach->origin) == 0 && (registry.range || registry.is_host) &&
        !target.range && !target.is_host)
        return "a public address";
    return refuse(registry, target);
}

const char *reach_refuse_name(const struct reach *reach, const char *origin, const char *host)
{
    AUTO(freeaddrinfop)
    struct addrinfo *found =
        reach->origin && strcmp(origin, reach->origin) != 0 ? resolve(host) : NULL;
    const char *what = NULL;

    for (const struct addrinfo *one = found; one && !what; one = one->ai_next)
        what = refuse(reach->registry, locate(one->ai_addr));
    return what;
}
