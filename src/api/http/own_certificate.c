#include "api/http/own_certificate.h"

#include "base/file.h"
#include "base/log.h"
#include "store/authorities.h"

#include <ifaddrs.h>
#include <netdb.h>

DEFINE_CLEANUP(struct ifaddrs *, freeifaddrs)

static void add_addresses(GPtrArray *hosts)
{
    AUTO(freeifaddrsp) struct ifaddrs *all = NULL;
    char text[NI_MAXHOST];

    getifaddrs(&all);
    for (const struct ifaddrs *one = all; one; one = one->ifa_next)
        if (one->ifa_addr && getnameinfo(one->ifa_addr, sizeof(struct sockaddr_storage), text,
                                         sizeof(text), NULL, 0, NI_NUMERICHOST) == 0)
            g_ptr_array_add(hosts, g_strndup(text, strcspn(text, "%")));
}

static GPtrArray *list_hosts(const struct listener *listener, const struct config *config)
{
    const char *domain = config->domain;
    GPtrArray *hosts = g_ptr_array_new_with_free_func(g_free);

    g_ptr_array_add(hosts, g_strdup(g_get_host_name()));
    g_ptr_array_add(hosts, g_strdup("localhost"));
    g_ptr_array_add(hosts, g_strndup(listener->host, strcspn(listener->host, "%")));
    if (domain) {
        int length = (int)strcspn(domain, ":");

        g_ptr_array_add(hosts, g_strndup(domain, (size_t)length));
        g_ptr_array_add(hosts, g_strdup_printf("*.%.*s", length, domain));
    }
    for (char **name = config->tls_names; name && *name; name++)
        if (**name)
            g_ptr_array_add(hosts, g_strdup(*name));
    add_addresses(hosts);
    g_ptr_array_add(hosts, NULL);
    return hosts;
}

int own_certificate_issue(struct artifacts *artifacts, struct listener *listener, struct error *err)
{
    AUTO(certificate_clear) struct certificate authority = { 0 };
    g_autoptr(GPtrArray) hosts = list_hosts(listener, artifacts->config);
    struct certificate_pem pem;

    if (authorities_load(artifacts->catalog, CATALOG_API_AUTHORITY, "ramet's API", &authority,
                         err) < 0 ||
        certificate_issue_lasting(&authority, (const char *const *)hosts->pdata, &pem, err) < 0)
        return error_wrap(err, "make the listener's certificate");
    listener->tls = (struct tls){ pem.certificate, pem.key };

    g_autofree char *text = certificate_public_text(&authority, err);
    if (!text)
        return -1;

    /* The home may have joined a cluster since. A full disk must not keep a daemon from starting.
     */
    unlinkat(artifacts->home->dir, OWN_AUTHORITY_FILE, 0);
    if (file_write(artifacts->home->dir, OWN_AUTHORITY_FILE, text, strlen(text), false, err) < 0)
        log_warn("%s", err->message);
    return 0;
}
