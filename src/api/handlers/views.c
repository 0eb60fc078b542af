#include "api/handlers/views.h"

#include "base/tenant.h"
#include "base/text.h"
#include "template/inventory.h"
#include "vm/mounts.h"

#define NEVER "9999-12-31T23:59:59.000Z"

/* What `ramet inspect` prints. It has no secret. */
static json_t *describe(const struct sandbox_info *info)
{
    const struct sandbox_record *record = &info->record;
    const struct spec *spec = &record->spec;
    int64_t end_ms = sandbox_state_is_paused(record->state) && !record->evicted
                         ? 0
                         : sandbox_record_end_ms(record);
    g_autofree char *created = text_timestamp(record->created_ms);
    g_autofree char *expires = end_ms ? text_timestamp(end_ms) : NULL;

    AUTO_JSON *network = network_describe(record->network, info->daemon_ceiling);
    json_t *description = json_pack(
        "{s:s, s:s?, s:s, s:o, s:s?, s:I, s:I, s:s, s:s, s:s, s:s, s:o, s:i, s:I, s:I, s:O, s:s, "
        "s:s?, s:s, s:s, s:b, s:o, s:o, s:O, s:o, s:O, s:s*, s:b, s:b, s:O?, s:O?}",
        "id", record->id, "name", record->name, "state", sandbox_state_name(record->state),
        "reason", json_text(record->reason), "parent", record->parent, "epoch",
        (json_int_t)record->epoch, "index", (json_int_t)record->index, "from", spec->from, "kernel",
        spec->kernel, "vmm", spec->machine.ops->name, "accel", accel_name(spec->machine.accel),
        "vmm_pid", info->vmm_pid ? json_integer(info->vmm_pid) : json_null(), "cpus",
        spec->machine.cpus, "memory_bytes", (json_int_t)spec->machine.memory_bytes, "disk_bytes",
        (json_int_t)spec->disk_bytes, "labels", spec->labels, "created_at", created, "expires_at",
        expires, "on_ttl", sandbox_record_pauses(record) ? "pause" : "kill", "image", spec->image,
        "runtime_hooks", spec->runtime_hooks, "credentials",
        spec->credentials ? json_incref(spec->credentials) : json_array(), "jail",
        jail_mechanism_names(info->jail), "network", network, "ports",
        info->ports ? json_incref(info->ports) : json_array(), "reseal", record->report, "node",
        record->node, "waiting", info->waits, "init", spec->init == INIT_REQUIRED, "entrypoint",
        json_object_get(spec->image_config, "Entrypoint"), "cmd",
        json_object_get(spec->image_config, "Cmd"));

    json_object_set_new(description, "key", json_text(record->tenant));
    rates_write(&spec->rates, description);
    json_object_set_new(description, "mounts", mounts_describe(spec->mounts, record->id));
    return description;
}

static json_t *view_base(const struct sandbox_info *info)
{
    const struct spec *spec = &info->record.spec;

    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:i, s:I, s:o}", "sandboxID", info->record.id,
                     "templateID", spec->from, "alias", spec->from, "clientID", "ramet",
                     "envdVersion", ENVD_VERSION, "cpuCount", spec->machine.cpus, "memoryMB",
                     (json_int_t)(spec->machine.memory_bytes / MIB), "ramet", describe(info));
}

/* Without a domain, a client would send requests for a sandbox's ports to E2B's own domain. */
static char *domain_for(const struct request *request)
{
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);

    if (request->supervisor->config->domain)
        return g_strdup(request->supervisor->config->domain);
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

void view_add_access(const struct request *request, json_t *view, const char *token)
{
    const struct digest for_key =
        request->key ? api_key_token(request->key->id, token) : (struct digest){ 0 };
    const char *given = request->key ? for_key.hex : token;
    g_autofree char *traffic = sandbox_traffic_token(given);

    json_object_update_new(
        view, json_pack("{s:s, s:s}", "envdAccessToken", given, "trafficAccessToken", traffic));
    view_add_domain(request, view);
}

json_t *view_sandbox(const struct request *request, struct sandbox *sandbox)
{
    AUTO(sandbox_info_freep) struct sandbox_info *info = sandbox_inspect(sandbox);
    json_t *view = view_base(info);

    view_add_access(request, view, info->record.token);
    return view;
}

static void add_lifecycle(json_t *view, const struct sandbox_record *record)
{
    bool paused = sandbox_state_is_paused(record->state);
    int64_t end_ms = sandbox_record_end_ms(record);
    g_autofree char *created = text_timestamp(record->created_ms);
    g_autofree char *end = end_ms ? text_timestamp(end_ms) : NULL;
    const char *mode = record->paused_disk_only ? "filesystem" : "full";

    json_object_update_new(
        view, json_pack("{s:s, s:s, s:s}", "state", sandbox_state_name(record->state), "startedAt",
                        created, "endAt", end && (!paused || record->evicted) ? end : NEVER));
    json_object_update_new(
        view,
        json_pack("{s:{s:s, s:b}, s:o, s:s?, s:s*}", "lifecycle", "onTimeout",
                  sandbox_record_pauses(record) ? "pause" : "kill", "autoResume",
                  record->policy.auto_resume, "pausedRetentionSeconds",
                  record->retention_ms ? json_integer(record->retention_ms / 1000) : json_null(),
                  "expiresAt", paused && !record->evicted ? end : NULL, "pauseMode",
                  paused ? mode : NULL));
}

static json_t *view_volume_mounts(const struct spec *spec)
{
    json_t *views = json_array();
    const json_t *mount;
    size_t i;

    json_array_foreach (spec->mounts, i, mount)
        if (json_get_text(mount, "volume"))
            json_array_append_new(views,
                                  json_pack("{s:s, s:s}", "name", json_get_text(mount, "volume"),
                                            "path", json_get_text(mount, "path")));
    return views;
}

json_t *view_info(const struct sandbox_info *info)
{
    const struct spec *spec = &info->record.spec;
    AUTO_JSON *network = network_describe(info->record.network, NULL);
    json_t *view = view_base(info);

    add_lifecycle(view, &info->record);
    json_object_update_new(view, json_pack("{s:I, s:O, s:o}", "diskSizeMB",
                                           (json_int_t)(spec->disk_bytes / MIB), "metadata",
                                           spec->labels, "volumeMounts", view_volume_mounts(spec)));
    json_object_update_new(view, json_pack("{s:b, s:{s:O*, s:O*, s:b}}", "allowInternetAccess",
                                           g_strcmp0(json_get_text(network, "mode"), "public") == 0,
                                           "network", "allowOut", json_object_get(network, "allow"),
                                           "denyOut", json_object_get(network, "deny"),
                                           "allowPublicTraffic",
                                           json_get_flag(network, "public_traffic")));
    json_object_set(json_object_get(view, "network"), "rules", json_object_get(network, "rules"));
    return view;
}

bool view_state_wanted(struct request *request, enum sandbox_state state)
{
    g_auto(GStrv) states = g_strsplit(request_query(request, "state", "running,paused"), ",", -1);

    return g_strv_contains((const char *const *)states, "any") ||
           g_strv_contains((const char *const *)states, sandbox_state_name(state));
}

json_t *view_variables(const struct sandbox *sandbox)
{
    return json_pack("{s:s, s:s, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", sandbox->record.id,
                     "E2B_TEMPLATE_ID", tenant_unqualified(sandbox->record.spec.from));
}
