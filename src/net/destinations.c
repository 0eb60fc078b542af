#include "net/destinations.h"

void destinations_add(struct destinations *destinations, const struct named_host *host)
{
    for (size_t i = 0; i < MIN(destinations->count, DESTINATIONS_MAX_NAMES); i++) {
        const struct named_host *known = &destinations->named[i];

        /* A further request for a host goes where the first one went. */
        if (strcmp(known->name, host->name) == 0 &&
            (host->place == HOST_AT_DIALLED_ADDRESS ||
             (known->place == host->place && known->address == host->address)))
            return;
    }
    if (destinations->count < DESTINATIONS_MAX_NAMES)
        destinations->named[destinations->count] = *host;
    destinations->count++;
}

static bool allows_host(const struct policy *policy, const struct destinations *destinations,
                        const struct named_host *host)
{
    const struct endpoint resolved = { .address = host->address,
                                       .port = destinations->dialled.port };

    if (policy_denies(policy, destinations->dialled, destinations->dialled_is_host, host->name))
        return false;
    if (host->place == HOST_RESOLVED_BY_PROXY)
        return !policy_denies_lookup(policy, host->name);
    return host->place == HOST_AT_DIALLED_ADDRESS ||
           !policy_denies(policy, resolved, host->is_host, host->name);
}

bool destinations_allowed(const struct destinations *destinations, const struct policy *policy,
                          struct names *names)
{
    struct endpoint to = destinations->dialled;
    char looked_up[POLICY_NAME_BYTES];
    const char *why;
    enum verdict verdict = policy_check(policy, to, destinations->dialled_is_host, &why);

    if (verdict == VERDICT_DENIED || destinations->count > DESTINATIONS_MAX_NAMES ||
        (verdict == VERDICT_BY_NAME && destinations->unseen))
        return false;
    /* A guest can show an allowed name to any server, so the address must be that of such a name.
     */
    if (verdict == VERDICT_BY_NAME && destinations->connected_at_once) {
        names_find(names, to, policy, looked_up);
        if (policy_denies(policy, to, destinations->dialled_is_host, looked_up))
            return false;
    }
    for (size_t i = 0; i < destinations->count; i++)
        if (!allows_host(policy, destinations, &destinations->named[i]))
            return false;
    return true;
}
