#include "api/views.h"

#include "base/text.h"

/* E2B's clients choose their calls by this. From here on, they can close standard input. */
#define ENVD_VERSION "0.5.2"

#define NEVER "9999-12-31T23:59:59.000Z"

static json_t *view_base(struct sandbox *sandbox)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:o}", "sandboxID", sandbox->id, "templateID",
                     sandbox->profile.from, "clientID", "ramet", "envdVersion", ENVD_VERSION,
                     "ramet", sandbox_describe(sandbox));
}

void view_add_tokens(json_t *view, struct sandbox *sandbox)
{
    g_autofree char *token = sandbox_token(sandbox);
    g_autofree char *traffic = sandbox_traffic_token(sandbox);

    json_object_update_new(
        view, json_pack("{s:s, s:s}", "envdAccessToken", token, "trafficAccessToken", traffic));
}

json_t *view_sandbox(struct sandbox *sandbox)
{
    json_t *view = view_base(sandbox);

    view_add_tokens(view, sandbox);
    return view;
}

json_t *view_info(struct sandbox *sandbox)
{
    const struct profile *profile = &sandbox->profile;
    json_t *view = view_base(sandbox);
    const json_t *own = json_object_get(view, "ramet");
    const char *end = json_get_text(own, "expires_at");

    json_object_update_new(
        view, json_pack("{s:s, s:s, s:s, s:i, s:I, s:I, s:O}", "state", json_get_text(own, "state"),
                        "startedAt", json_get_text(own, "created_at"), "endAt", end ? end : NEVER,
                        "cpuCount", profile->machine.cpus, "memoryMB",
                        (json_int_t)(profile->machine.memory_bytes / MIB), "diskSizeMB",
                        (json_int_t)(profile->disk_bytes / MIB), "metadata", profile->labels));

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
