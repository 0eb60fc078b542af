#include "api/handlers/views.h"

#include "base/lock.h"
#include "base/text.h"

/* E2B's clients choose their calls by this. It is the first that has all of them. */
#define ENVD_VERSION "0.6.4"

#define NEVER "9999-12-31T23:59:59.000Z"

static json_t *view_base(struct sandbox *sandbox)
{
    const struct spec *spec = &sandbox->spec;

    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:i, s:I, s:o}", "sandboxID", sandbox->id,
                     "templateID", spec->from, "alias", spec->from, "clientID", "ramet",
                     "envdVersion", ENVD_VERSION, "cpuCount", spec->machine.cpus, "memoryMB",
                     (json_int_t)(spec->machine.memory_bytes / MIB), "ramet",
                     sandbox_describe(sandbox));
}

/* Without one, a client would send what is meant for a sandbox's ports to E2B's own domain. */
static char *domain_for(const struct request *request)
{
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);

    if (request->host->config.domain)
        return g_strdup(request->host->config.domain);
    if (request->local || !host)
        return g_strdup("localhost");
    if (g_str_has_prefix(host, "127.0.0.1:") || g_str_has_prefix(host, "[::1]:"))
        return g_strconcat("localhost", strrchr(host, ':'), NULL);
    return g_strdup(host);
}

void view_add_domain(const struct request *request, json_t *view)
{
    g_autofree char *domain = domain_for(request);

    json_object_set_new(view, "domain", json_text(domain));
}

void view_add_access(const struct request *request, json_t *view, struct sandbox *sandbox)
{
    g_autofree char *token = sandbox_token(sandbox);
    g_autofree char *traffic = sandbox_traffic_token(sandbox);

    json_object_update_new(
        view, json_pack("{s:s, s:s}", "envdAccessToken", token, "trafficAccessToken", traffic));
    view_add_domain(request, view);
}

json_t *view_sandbox(const struct request *request, struct sandbox *sandbox)
{
    json_t *view = view_base(sandbox);

    view_add_access(request, view, sandbox);
    return view;
}

static void add_lifecycle(json_t *view, struct sandbox *sandbox)
{
    int64_t end_ms = sandbox_end_ms(sandbox);

    LOCKED(&sandbox->lock);
    bool paused = sandbox->state == SANDBOX_PAUSED;
    g_autofree char *expires = paused && end_ms ? text_timestamp(end_ms) : NULL;
    const char *mode = sandbox->paused_disk_only ? "filesystem" : "full";

    json_object_update_new(
        view,
        json_pack("{s:{s:s, s:b}, s:o, s:s?, s:s*}", "lifecycle", "onTimeout",
                  sandbox->policy.pauses ? "pause" : "kill", "autoResume",
                  sandbox->policy.auto_resume, "pausedRetentionSeconds",
                  sandbox->retention_ms ? json_integer(sandbox->retention_ms / 1000) : json_null(),
                  "expiresAt", expires, "pauseMode", paused ? mode : NULL));
}

json_t *view_info(struct sandbox *sandbox)
{
    const struct spec *spec = &sandbox->spec;
    json_t *view = view_base(sandbox);
    const json_t *own = json_object_get(view, "ramet");
    const char *end = json_get_text(own, "expires_at");

    json_object_update_new(
        view, json_pack("{s:s, s:s, s:s, s:I, s:O, s:[]}", "state", json_get_text(own, "state"),
                        "startedAt", json_get_text(own, "created_at"), "endAt", end ? end : NEVER,
                        "diskSizeMB", (json_int_t)(spec->disk_bytes / MIB), "metadata",
                        spec->labels, "volumeMounts"));
    add_lifecycle(view, sandbox);

    const json_t *network = json_object_get(own, "network");
    json_object_update_new(view, json_pack("{s:b, s:{s:O*, s:O*, s:b}}", "allowInternetAccess",
                                           strcmp(json_get_text(network, "mode"), "public") == 0,
                                           "network", "allowOut", json_object_get(network, "allow"),
                                           "denyOut", json_object_get(network, "deny"),
                                           "allowPublicTraffic",
                                           json_get_flag(network, "public_traffic")));
    return view;
}

bool view_state_wanted(struct request *request, const json_t *view)
{
    g_auto(GStrv) states = g_strsplit(request_query(request, "state", "running,paused"), ",", -1);

    return g_strv_contains((const char *const *)states, "any") ||
           g_strv_contains((const char *const *)states, json_get_text(view, "state"));
}

json_t *view_variables(const struct sandbox *sandbox)
{
    return json_pack("{s:s, s:s, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", sandbox->id,
                     "E2B_TEMPLATE_ID", sandbox->spec.from);
}
