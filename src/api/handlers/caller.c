#include "api/handlers/caller.h"

#include "api/handlers/ui.h"
#include "api/http/listener.h"
#include "artifacts/visibility.h"
#include "base/tenant.h"
#include "volume/volumes.h"

enum { TICKET_LIFE_S = 24 * 3600 };

int caller_check_node(const struct request *request, struct error *err)
{
    if (cluster_accepts_peer(request->service->cluster, request_header(request, PEER_KEY_HEADER)))
        return 0;
    return error_set(err, ERROR_UNAUTHENTICATED, "this port is for the cluster's nodes alone");
}

static const char *bearer_token(const struct request *request)
{
    static const char bearer[] = "Bearer ";
    const char *authorization = request_header(request, MHD_HTTP_HEADER_AUTHORIZATION);

    return authorization && g_ascii_strncasecmp(authorization, bearer, strlen(bearer)) == 0
               ? authorization + strlen(bearer)
               : NULL;
}

static int enter_route(struct request *request, struct error *err)
{
    enum route_access access = request->route ? request->route->access : FOR_ANY;

    if (!request->key || access == FOR_ANY)
        return 0;
    if (access == FOR_ADMIN)
        return error_set(err, ERROR_FORBIDDEN,
                         "that needs the administrator's key, and this is the key '%s'",
                         request->key->name);

    g_autofree char *given = request->parameter;
    request->parameter = access == FOR_OWN ? tenant_qualify(request->key->name, given)
                                           : (access == FOR_SOURCE ? visibility_resolve_source
                                                                   : visibility_resolve_volume)(
                                                 request->artifacts, request->key, given, err);
    return request->parameter ? 0 : -1;
}

/* Sets request->key if there is a `tenant`. `refusal` is the message if the tenant has no key. */
static int find_key(struct request *request, const char *tenant, const char *refusal,
                    struct error *err)
{
    if (api_keys_require(request->artifacts, tenant, &request->key, err) == 0)
        return 0;
    return err->kind == ERROR_FORBIDDEN ? error_set(err, ERROR_UNAUTHENTICATED, "%s", refusal) : -1;
}

/* The node that got the request has checked the key. */
static int find_relayed_key(struct request *request, struct error *err)
{
    static const char refusal[] = "the key has just been removed";
    const char *header = request_header(request, PEER_TENANT_HEADER);
    g_autofree char *tenant = header ? tenant_of(header) : NULL;

    if (find_key(request, tenant, refusal, err) < 0)
        return -1;
    if (header && (!request->key || strcmp(request->key->id, tenant_unqualified(header)) != 0))
        return error_set(err, ERROR_UNAUTHENTICATED, refusal);
    return 0;
}

/* No browser sends the header by itself, as it would a cookie, so other origins cannot use it. */
static int check_ui_session(struct request *request, const char *secret, struct error *err)
{
    const struct ui_site site = { request->admin_key,
                                  request_header(request, MHD_HTTP_HEADER_HOST) };

    if (g_str_has_prefix(secret, UI_INVITATION_PREFIX) &&
        !(request->route && request->route->handle == handle_ui_sign_in))
        return error_set(err, ERROR_UNAUTHENTICATED, "the secret of a link only signs in");
    return ui_sessions_authenticate(request->artifacts, secret, site, &request->key, err);
}

/* A Unix socket needs no key, but a wrong one may be a tenant's that was damaged on its way. */
static bool is_administrator(const struct request *request, const char *secret)
{
    struct error ignored;

    if (request->admin_key)
        return digest_secret_matches(secret, request->admin_key);
    if (!secret || api_keys_is_secret(secret))
        return !secret;

    g_autofree char *own = listener_api_key(request->artifacts->home->dir, &ignored);
    g_autofree char *loopback = own ? listener_loopback_key(own) : NULL;
    return own && (digest_secret_matches(secret, own) || digest_secret_matches(secret, loopback));
}

int caller_check_key(struct request *request, struct error *err)
{
    const char *secret = request_header(request, "x-api-key");

    secret = secret ? secret : bearer_token(request);
    if (request->from_node)
        return find_relayed_key(request, err) < 0 ? -1 : enter_route(request, err);
    if (is_administrator(request, secret))
        return 0;
    if (ui_sessions_id(secret, request->ui_session))
        return check_ui_session(request, secret, err) < 0 ? -1 : enter_route(request, err);
    request->key = api_keys_authenticate(request->artifacts, secret, err);
    return request->key ? enter_route(request, err) : -1;
}

int caller_require_local(const struct request *request, const char *what, struct error *err)
{
    if (request->key)
        return error_set(err, ERROR_FORBIDDEN, "%s by the administrator", what);
    if (request->local)
        return 0;
    return error_set(err, ERROR_UNSUPPORTED, "%s on the daemon's host, over its Unix socket", what);
}

/* A tenant's token names the tenant, since a request for a volume's files has no key. */
char *caller_volume_token(const struct request *request, const json_t *row)
{
    const char *token = json_get_text(row, "token");

    return request->key
               ? tenant_qualify(request->key->name, api_key_token(request->key->id, token).hex)
               : g_strdup(token);
}

int caller_check_volume(struct request *request, struct error *err)
{
    static const char refusal[] = "there is no such volume with that token";
    const char *given = bearer_token(request);
    g_autofree char *tenant = given ? tenant_of(given) : NULL;

    if (find_key(request, tenant, refusal, err) < 0 || enter_route(request, err) < 0)
        return -1;

    AUTO_JSON *row = volumes_find(request->artifacts, request->parameter, err);
    g_autofree char *expected = row ? caller_volume_token(request, row) : NULL;
    if (!row && err->kind != ERROR_NOT_FOUND)
        return -1;
    return row && digest_secret_matches(given, expected)
               ? 0
               : error_set(err, ERROR_UNAUTHENTICATED, refusal);
}

static struct digest sign_ticket(const struct request *request, const char *subject,
                                 int64_t expiry_s)
{
    g_autofree char *text =
        g_strdup_printf("%ld %s %s", expiry_s, request->key ? request->key->id : "-", subject);
    blake3_hasher hasher;

    blake3_hasher_init_keyed(&hasher, request->service->ticket_key);
    blake3_hasher_update(&hasher, text, strlen(text));
    return digest_finish(&hasher);
}

char *caller_make_ticket(const struct request *request, const char *subject)
{
    int64_t expiry_s = clock_wall_ms() / 1000 + TICKET_LIFE_S;
    g_autofree char *tenant =
        g_uri_escape_string(request->key ? request->key->name : "", NULL, FALSE);

    return g_strdup_printf("expires=%ld&ticket=%s%s%s", expiry_s,
                           sign_ticket(request, subject, expiry_s).hex, *tenant ? "&key=" : "",
                           tenant);
}

int caller_check_ticket(struct request *request, struct error *err)
{
    static const char refusal[] =
        "the URL was changed, or has expired, or is from before the daemon started";
    int64_t expiry_s = g_ascii_strtoll(request_query(request, "expires", ""), NULL, 10);

    if (find_key(request, request_query(request, "key", NULL), refusal, err) < 0)
        return -1;
    if (expiry_s < clock_wall_ms() / 1000 ||
        !digest_secret_matches(request_query(request, "ticket", NULL),
                               sign_ticket(request, request->parameter, expiry_s).hex))
        return error_set(err, ERROR_UNAUTHENTICATED, refusal);
    return 0;
}
