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

static bool allows_host(const struct policy *policy, enum verdict of_dialled, uint16_t port,
                        const struct named_host *host)
{
    const struct endpoint resolved = { .address = host->address, .port = port };
    bool by_name = host->name[0] && policy_allows_name(policy, host->name, port);
    const char *why;

    if (of_dialled == VERDICT_BY_NAME && !by_name)
        return false;
    if (host->place == HOST_RESOLVED_BY_PROXY)
        return policy_allows_name(policy, host->name, PORT_ANY);
    return host->place == HOST_AT_DIALLED_ADDRESS ||
           policy_check(policy, resolved, host->is_host, &why) >=
               (by_name ? VERDICT_BY_NAME : VERDICT_ALLOWED);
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
        if (!policy_allows_name(policy, looked_up, to.port))
            return false;
    }
    for (size_t i = 0; i < destinations->count; i++)
        if (!allows_host(policy, verdict, to.port, &destinations->named[i]))
            return false;
    return true;
}
