#include "image/oci/reference.h"

#include "base/scope.h"
#include "image/oci/checksum.h"

#include <glib.h>

#define HUB "docker.io"
#define HUB_API "registry-1." HUB
#define HUB_INDEX "index." HUB

#define PART "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"

enum { REFERENCE_MAX_BYTES = 512 };

static bool matches(const char *pattern, const char *text)
{
    g_autofree char *whole = g_strconcat("^(?:", pattern, ")\\z", NULL);

    return g_regex_match_simple(whole, text, G_REGEX_RAW, 0);
}

static bool is_hub(const char *host)
{
    return g_strv_contains((const char *[]){ HUB, HUB_API, HUB_INDEX, NULL }, host);
}

/* Docker takes a first part that has no dot or colon, and is not localhost, for a Hub user. */
static bool starts_with_host(const char *text)
{
    return strcspn(text, ".:") < strcspn(text, "/") || g_str_has_prefix(text, "localhost/");
}

static char *cut_at(char *separator)
{
    if (!separator)
        return NULL;
    *separator = '\0';
    return g_strdup(separator + 1);
}

static const char *find_fault(const struct reference *reference)
{
    if (reference->registry &&
        !matches("([A-Za-z0-9][A-Za-z0-9.-]*|\\[[0-9A-Fa-f:]+\\])(:[0-9]{1,5})?",
                 reference->registry))
        return "its registry must be HOST or HOST:PORT";
    if (!matches(PART "(?:/" PART ")*", reference->repository))
        return "its name must be lower-case letters and digits, with . _ - or / between";
    if (reference->tag && !matches("\\w[\\w.-]{0,127}", reference->tag))
        return "its tag must be up to 128 letters, digits, _ . and -";
    if (reference->digest && !checksum_is_valid(reference->digest))
        return "its digest must be sha256: and 64 hexadecimal digits";
    return NULL;
}

int reference_parse(const char *text, struct reference *out, struct error *err)
{
    const char *scheme_end = matches("(docker|https?)://.*", text) ? strstr(text, "://") : NULL;
    g_autofree char *copy = g_strdup(scheme_end ? scheme_end + strlen("://") : text);
    char *name = copy;

    if (strlen(text) > REFERENCE_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "an image's reference may be %d bytes long",
                         REFERENCE_MAX_BYTES);
    /* The message does not quote the reference, which contains a password. */
    if (matches("[^/]*:[^/]*@[^/]*/.*", copy))
        return error_set(err, ERROR_INVALID, "a login does not belong in an image's reference");
    out->plain = g_str_has_prefix(text, "http://");
    out->secure = g_str_has_prefix(text, "https://");
    out->digest = cut_at(strchr(copy, '@'));

    size_t first = strcspn(copy, "/");
    if (copy[first] && (starts_with_host(copy) || out->plain || out->secure)) {
        copy[first] = '\0';
        out->registry = is_hub(copy) ? NULL : g_strdup(copy);
        name = copy + first + 1;
    }
    out->tag = cut_at(strrchr(name, ':'));
    out->repository = g_strconcat(out->registry || strchr(name, '/') ? "" : "library/", name, NULL);

    const char *fault = find_fault(out);
    return fault
               ? error_set(err, ERROR_INVALID, "'%s' is not an image's reference: %s", text, fault)
               : 0;
}

void reference_clear(struct reference *reference)
{
    g_free(reference->registry);
    g_free(reference->repository);
    g_free(reference->tag);
    g_free(reference->digest);
    *reference = (struct reference){ 0 };
}

char *reference_text(const struct reference *reference)
{
    const char *tag = reference->tag || reference->digest ? reference->tag : "latest";
    g_autofree char *tagged = g_strjoin(":", reference->repository, tag, NULL);
    g_autofree char *pinned = g_strjoin("@", tagged, reference->digest, NULL);

    /* Imported images are looked up by this text, so it must differ between registries. */
    if (!reference->registry)
        return starts_with_host(pinned) ? g_strconcat(HUB "/", pinned, NULL) : TAKE(pinned);

    g_autofree char *whole = g_strconcat(reference->registry, "/", pinned, NULL);
    return starts_with_host(whole)
               ? TAKE(whole)
               : g_strconcat(reference->plain ? "http://" : "https://", whole, NULL);
}

char *reference_full_name(const struct reference *reference)
{
    return g_strdup_printf("%s/%s:%s", reference->registry ? reference->registry : HUB,
                           reference->repository, reference->tag);
}

char *reference_local_name(const struct reference *reference)
{
    const char *slash = strrchr(reference->repository, '/');

    return g_strjoin(":", slash ? slash + 1 : reference->repository, reference->tag, NULL);
}

bool reference_host_is_loopback(const char *host)
{
    return matches("(localhost|127(\\.[0-9]{1,3}){3}|\\[::1\\])(:[0-9]+)?|::1", host);
}

char *reference_base_url(const struct reference *reference)
{
    const char *host = reference->registry;

    return g_strconcat(host && !reference->secure &&
                               (reference->plain || reference_host_is_loopback(host))
                           ? "http://"
                           : "https://",
                       host ? host : HUB_API, NULL);
}

bool reference_registry_is(const struct reference *reference, const char *key)
{
    const char *start = strstr(key, "://") ? strstr(key, "://") + strlen("://") : key;
    g_autofree char *host = g_ascii_strdown(start, (gssize)strcspn(start, "/"));

    return reference->registry ? g_ascii_strcasecmp(host, reference->registry) == 0 : is_hub(host);
}

const char *reference_login_key(const struct reference *reference)
{
    return reference->registry ? reference->registry : "https://" HUB_INDEX "/v1/";
}
