#include "store/authorities.h"

#include "base/text.h"

enum { NAME_RANDOM_BYTES = 8 };

/* Another node may be first, and its authority then counts. */
static int make(struct catalog *catalog, const char *setting, const char *subject,
                struct error *err)
{
    g_autofree char *random = text_random_hex(NAME_RANDOM_BYTES);
    g_autofree char *name = g_strconcat(subject, " ", random, NULL);
    AUTO(certificate_pem_clear) struct certificate_pem pem = { 0 };

    if (certificate_authority(name, &pem, err) < 0)
        return -1;

    g_autofree char *value = g_strconcat(pem.certificate, pem.key, NULL);
    AUTO_JSON *row = json_pack("{s:s, s:s}", "name", setting, "value", value);
    return catalog_add(catalog, CATALOG_SETTINGS, row, err) < 0 && err->kind != ERROR_EXISTS ? -1
                                                                                             : 0;
}

int authorities_load(struct catalog *catalog, const char *setting, const char *subject,
                     struct certificate *out, struct error *err)
{
    AUTO_JSON *row = catalog_get(catalog, CATALOG_SETTINGS, setting, err);

    if (!row && err->kind == ERROR_NOT_FOUND && make(catalog, setting, subject, err) == 0)
        row = catalog_get(catalog, CATALOG_SETTINGS, setting, err);

    char *both = (char *)json_get_text(row, "value");
    return row ? certificate_parse(&(struct certificate_pem){ both, both }, out, err) : -1;
}
