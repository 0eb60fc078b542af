#include "image/oci/login.h"

#include "base/lock.h"
#include "image/oci/challenge.h"

enum { TOKEN_REPLY_MAX_BYTES = 1024 * 1024 };

char *login_authorization(struct login *login)
{
    LOCKED(&login->lock);
    return g_strdup(login->authorization);
}

int login_explain(const struct registry_access *access, const struct fetch_result *result,
                  struct error *err)
{
    AUTO_JSON *body = json_loadb(result->text->str, result->text->len, 0, NULL);
    const char *said = json_get_text(json_array_get(json_object_get(body, "errors"), 0), "message");
    g_autofree char *detail =
        g_strdup_printf("%ld%s%.200s", result->status, said ? ", " : "", said ? said : "");
    long status = result->status;

    if (status == 401 || status == 403)
        return error_set(
            err, ERROR_UNAUTHENTICATED, "the registry %s (%s)",
            access->login
                ? "refused the login, or has no such image"
                : "has no such image, or wants a login: use `docker login`, or --username",
            detail);
    if (status == 404)
        return error_set(err, ERROR_NOT_FOUND, "the registry does not have it (%s)", detail);
    return error_set(
        err, status == 408 || status == 429 || status >= 500 ? ERROR_UNAVAILABLE : ERROR_INVALID,
        "the registry answered %s", detail);
}

static char *basic_authorization(const json_t *login)
{
    if (!json_get_text(login, "username"))
        return NULL;

    g_autofree char *pair =
        g_strconcat(json_get_text(login, "username"), ":", json_get_text(login, "password"), NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    return g_strconcat("Basic ", encoded, NULL);
}

static void add_parameter(GString *query, const char *name, const char *value)
{
    if (!value)
        return;
    g_string_append_printf(query, "%s%s=", query->len ? "&" : "", name);
    g_string_append_uri_escaped(query, value, NULL, FALSE);
}

static int receive_token(void *data, bool partial, const void *bytes, size_t size,
                         struct error *err)
{
    GString *reply = data;

    (void)partial;
    if (g_string_append_len(reply, bytes, (gssize)size)->len > TOKEN_REPLY_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "the registry's token is over %d bytes",
                         TOKEN_REPLY_MAX_BYTES);
    return 0;
}

/* The scope is our own, so that a registry cannot have a login traded for more than this pull
 * needs. */
static char *fetch_token(const struct registry_access *access, const json_t *bearer,
                         struct error *err)
{
    const char *realm = json_get_text(bearer, "realm");
    const char *refresh = json_get_text(access->login, "identity_token");
    g_autofree char *scope = g_strdup_printf("repository:%s:pull", access->reference->repository);
    g_autofree char *basic = refresh ? NULL : basic_authorization(access->login);
    g_autoptr(GString) query =
        g_string_new(refresh ? "grant_type=refresh_token&client_id=ramet" : NULL);
    g_autoptr(GString) reply = g_string_new(NULL);
    AUTO(fetch_result_clear) struct fetch_result result = { 0 };

    add_parameter(query, "service", json_get_text(bearer, "service"));
    add_parameter(query, "scope", scope);
    add_parameter(query, "refresh_token", refresh);

    g_autofree char *url =
        g_strjoin(strchr(realm, '?') ? "&" : "?", realm, refresh ? NULL : query->str, NULL);
    const struct fetch fetch = { .url = url,
                                 .authorization = basic,
                                 .form = refresh ? query->str : NULL,
                                 .receive = receive_token,
                                 .data = reply };
    if (fetch_run(&access->route, &fetch, &result, err) < 0 ||
        (result.status != 200 && login_explain(access, &result, err) < 0))
        return NULL;

    AUTO_JSON *document = json_loadb(reply->str, reply->len, 0, NULL);
    const char *token =
        json_get_text(document, json_get_text(document, "token") ? "token" : "access_token");
    if (!token)
        error_set(err, ERROR_INVALID, "the registry's token service sent no token");
    return token ? g_strconcat("Bearer ", token, NULL) : NULL;
}

int login_answer(struct login *login, const struct registry_access *access, const char *challenge,
                 struct error *err)
{
    AUTO_JSON *schemes = challenge_parse(challenge);
    const json_t *bearer = json_object_get(schemes, "bearer");
    const char *realm = json_get_text(bearer, "realm");
    g_autofree char *base = reference_base_url(access->reference);

    if (realm && g_str_has_prefix(base, "https:") && !g_str_has_prefix(realm, "https:"))
        return error_set(err, ERROR_INVALID, "the registry's token service is not on HTTPS");

    char *authorization =
        realm ? fetch_token(access, bearer, err) : basic_authorization(access->login);
    if (realm && !authorization)
        return -1;

    LOCKED(&login->lock);
    g_free(login->authorization);
    login->authorization = authorization;
    return 0;
}
