#include "api/handlers/ui.h"

#include "base/embedded.h"
#include "base/text.h"

#define FILES_PATH "/ui/"

#define FILES_POLICY                                                                    \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "         \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " \
    "require-trusted-types-for 'script'; trusted-types 'none'"
#define API_POLICY "default-src 'none'; frame-ancestors 'none'; sandbox allow-downloads"

bool ui_files_match(const struct request *request, const char *path)
{
    /* A host name of the form PORT-ID is a guest's, whichever port it names. */
    return request->admin_key && !request->from_node && !request->sandbox_id &&
           strcmp(request->method, "GET") == 0 &&
           (g_str_has_prefix(path, FILES_PATH) || strcmp(path, "/ui") == 0 ||
            strcmp(path, "/") == 0);
}

static const char *type_of(const char *name)
{
    static const char *const types[][2] = {
        { ".html", "text/html; charset=utf-8" },
        { ".js", "text/javascript; charset=utf-8" },
        { ".css", "text/css; charset=utf-8" },
        { ".svg", "image/svg+xml" },
    };

    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (g_str_has_suffix(name, types[i][0]))
            return types[i][1];
    return "text/plain; charset=utf-8";
}

static int handle_file(struct request *request, struct error *err)
{
    g_autofree char *path = g_strndup(request->target, strcspn(request->target, "?"));

    if (!g_str_has_prefix(path, FILES_PATH)) {
        reply_empty(request, MHD_HTTP_FOUND);
        reply_header(request, MHD_HTTP_HEADER_LOCATION, FILES_PATH);
        return 0;
    }

    const char *name = path[strlen(FILES_PATH)] ? path + strlen(FILES_PATH) : "index.html";
    const char *text = embedded_ui_file(name);
    if (!text)
        return error_set(err, ERROR_NOT_FOUND, "the console has no file '%.100s'", name);
    reply_text(request, type_of(name), g_string_new(text));
    reply_header(request, MHD_HTTP_HEADER_CONTENT_SECURITY_POLICY, FILES_POLICY);
    reply_header(request, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
    reply_header(request, "Cross-Origin-Opener-Policy", "same-origin");
    reply_header(request, "Cross-Origin-Resource-Policy", "same-origin");
    reply_header(request, "Referrer-Policy", "no-referrer");
    return 0;
}

const struct route ui_files_route = { "GET",   FILES_PATH "*", PLANE_CONTROL, ROUTE_SELF,
                                      FOR_ANY, handle_file,    NULL };

static void add_if_missing(struct request *request, const char *name, const char *value)
{
    if (request->response && !MHD_get_response_header(request->response, name))
        reply_header(request, name, value);
}

void ui_files_protect_origin(struct request *request)
{
    if (request->guest_port || !request->admin_key || request->from_node)
        return;
    add_if_missing(request, MHD_HTTP_HEADER_CONTENT_SECURITY_POLICY, API_POLICY);
    add_if_missing(request, MHD_HTTP_HEADER_X_CONTENT_TYPE_OPTIONS, "nosniff");
}

static int reply_secret(struct request *request, const struct ui_secret *secret, json_t *answer)
{
    g_autofree char *expires = text_timestamp(secret->expires_ms);

    json_object_update_new(
        answer, json_pack("{s:s?, s:s}", "key", request_tenant(request), "expires_at", expires));
    return reply_json(request, MHD_HTTP_CREATED, answer);
}

int ui_reply_link(struct request *request, const char *admin_key, const char *url,
                  struct error *err)
{
    struct ui_secret invitation;

    if (request->ui_session[0])
        return error_set(err, ERROR_FORBIDDEN, "a link needs an API key, and not a session");
    if (ui_sessions_invite(request->artifacts, request->key, admin_key, &invitation, err) < 0)
        return -1;

    /* A browser sends a URL's fragment to no server, so no log has the secret. */
    return reply_secret(
        request, &invitation,
        json_pack("{s:s?, s:s+}", "url", url, "path", FILES_PATH "#", invitation.text));
}

int handle_ui_sign_in(struct request *request, struct error *err)
{
    const char *secret = request_header(request, "x-api-key");
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);
    struct ui_secret token;

    if (!secret || !g_str_has_prefix(secret, UI_INVITATION_PREFIX) || !host)
        return error_set(err, ERROR_INVALID,
                         "signing in needs Host, and the secret of a link in x-api-key");
    if (ui_sessions_begin(request->artifacts, secret, host, &token, err) < 0)
        return -1;
    return reply_secret(request, &token, json_pack("{s:s}", "token", token.text));
}

int handle_ui_sign_out(struct request *request, struct error *err)
{
    if (!request->ui_session[0])
        return error_set(err, ERROR_INVALID, "signing out needs a session's token in x-api-key");
    if (ui_sessions_end(request->artifacts, request->ui_session, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}
