#include "webhook/payload.h"

#include "artifacts/events.h"
#include "base/tenant.h"
#include "base/text.h"

#define LIFECYCLE "sandbox.lifecycle."

enum kind { NO_KIND, CREATED, UPDATED, PAUSED, RESUMED, CHECKPOINTED, KILLED, KIND_COUNT };

static const struct {
    const char *type;
    const char *label;
} kinds[KIND_COUNT] = {
    [CREATED] = { LIFECYCLE "created", "create" },
    [UPDATED] = { LIFECYCLE "updated", "update" },
    [PAUSED] = { LIFECYCLE "paused", "pause" },
    [RESUMED] = { LIFECYCLE "resumed", "resume" },
    [CHECKPOINTED] = { LIFECYCLE "checkpointed", "checkpoint" },
    [KILLED] = { LIFECYCLE "killed", "kill" },
};

/* A failed sandbox still exists, and is killed later. */
static const enum kind kind_of_type[EVENT_TYPE_COUNT] = {
    [EVENT_CREATED] = CREATED,
    [EVENT_FORKED] = CREATED,
    [EVENT_UPDATED] = UPDATED,
    [EVENT_REBOOTED] = UPDATED,
    [EVENT_ROLLED_BACK] = UPDATED,
    [EVENT_SUSPENDED] = UPDATED,
    [EVENT_CONTINUED] = UPDATED,
    [EVENT_FAILED] = UPDATED,
    [EVENT_PAUSED] = PAUSED,
    [EVENT_RESUMED] = RESUMED,
    [EVENT_SNAPSHOT_CREATED] = CHECKPOINTED,
    [EVENT_REMOVED] = KILLED,
};

int payload_check_type(const char *type, struct error *err)
{
    for (enum kind kind = CREATED; kind < KIND_COUNT; kind++)
        if (strcmp(type, kinds[kind].type) == 0)
            return 0;
    return error_set(err, ERROR_INVALID,
                     "'%.100s' is no event; write " LIFECYCLE
                     " and then created, updated, paused, resumed, checkpointed or killed",
                     type);
}

static enum kind kind_of(const json_t *event)
{
    /* An imported snapshot names the sandbox that it once came from, but has no run. */
    if (!json_get_text(event, "sandbox") || !json_object_get(event, "run"))
        return NO_KIND;
    for (enum event_type type = 0; type < EVENT_TYPE_COUNT; type++)
        if (g_strcmp0(json_get_text(event, "type"), events_type_name(type)) == 0)
            return kind_of_type[type];
    return NO_KIND;
}

const char *payload_type(const json_t *event)
{
    return kinds[kind_of(event)].type;
}

/* The same text always gives the same UUID. */
static char *uuid_of(const char *text)
{
    const struct digest digest = digest_of(text, strlen(text));
    const char *hex = digest.hex;

    return g_strdup_printf("%.8s-%.4s-4%.3s-8%.3s-%.12s", hex, hex + 8, hex + 12, hex + 15,
                           hex + 18);
}

char *payload_team_id(const char *tenant)
{
    g_autofree char *text = g_strconcat("team ", tenant, NULL);

    return uuid_of(text);
}

static const char *kill_reason(const char *reason)
{
    static const char *const by_words[][2] = { { "time to live", "timeout" },
                                               { "retention", "timeout" },
                                               { "was removed", "request" },
                                               { "client went away", "request" },
                                               { "shut down", "admin" } };

    for (size_t i = 0; reason && i < COUNT_OF(by_words); i++)
        if (strstr(reason, by_words[i][0]))
            return by_words[i][1];
    return "unknown";
}

static const char *name_for(const char *reader, const json_t *event, const char *member)
{
    const char *name = json_get_text(event, member);

    return name && reader && tenant_owns(reader, name) ? tenant_unqualified(name) : name;
}

static json_t *execution_of(const json_t *run)
{
    return json_pack("{s:s?, s:I, s:I, s:I}", "started_at", json_get_text(run, "started_at"),
                     "vcpu_count", (json_int_t)json_get_int(run, "cpus"), "memory_mb",
                     (json_int_t)((uint64_t)json_get_int(run, "memory_bytes") / MIB),
                     "execution_time", (json_int_t)json_get_int(run, "duration_ms"));
}

static json_t *data_of(const json_t *event, enum kind kind, const char *reader)
{
    json_t *labels = json_object_get(event, "labels");
    const char *reason = json_get_text(event, "reason");
    json_t *own = json_pack(
        "{s:s, s:s*, s:s*, s:s*, s:s*, s:s*, s:O*}", "type", json_get_text(event, "type"), "name",
        name_for(reader, event, "name"), "key", json_get_text(event, "key"), "parent",
        json_get_text(event, "parent"), "snapshot", name_for(reader, event, "snapshot"), "reason",
        reason, "totals", json_object_get(event, "totals"));

    return json_pack("{s:o, s:o*, s:s*, s:s*, s:o}", "sandbox_metadata",
                     labels ? json_incref(labels) : json_object(), "execution",
                     kind == PAUSED || kind == KILLED ? execution_of(json_object_get(event, "run"))
                                                      : NULL,
                     "kill_reason", kind == KILLED ? kill_reason(reason) : NULL, "set_timeout",
                     json_get_text(event, "expires_at"), "ramet", own);
}

json_t *payload_of(const json_t *event, const char *reader, enum payload_style style)
{
    enum kind kind = kind_of(event);
    const char *from = name_for(reader, event, "from");
    g_autofree char *run =
        g_strconcat(json_get_text(event, "sandbox"), " ",
                    json_get_text(json_object_get(event, "run"), "started_at"), NULL);
    g_autofree char *execution = uuid_of(run);
    g_autofree char *team = payload_team_id(json_get_text(event, "key"));
    const struct {
        const char *names[2];
        json_t *value;
    } members[] = {
        { { "id", "id" }, json_text(json_get_text(event, "id")) },
        { { "version", "version" }, json_string("v2") },
        { { "type", "type" }, json_string(kinds[kind].type) },
        { { "timestamp", "timestamp" }, json_text(json_get_text(event, "time")) },
        { { "event_category", "eventCategory" }, json_string("lifecycle") },
        { { "event_label", "eventLabel" }, json_string(kinds[kind].label) },
        { { "event_data", "eventData" }, data_of(event, kind, reader) },
        { { "sandbox_id", "sandboxId" }, json_text(json_get_text(event, "sandbox")) },
        { { "sandbox_execution_id", "sandboxExecutionId" }, json_string(execution) },
        { { "sandbox_template_id", "sandboxTemplateId" }, json_text(from ? from : "") },
        { { "sandbox_build_id", "sandboxBuildId" }, json_string("") },
        { { "sandbox_team_id", "sandboxTeamId" }, json_string(team) },
    };
    json_t *payload = json_object();

    for (size_t i = 0; i < COUNT_OF(members); i++)
        json_object_set_new(payload, members[i].names[style], members[i].value);
    return payload;
}

/* E2B signs with a plain hash and not with an HMAC, and its receivers check just that. */
char *payload_signature(const char *secret, const char *body)
{
    g_autoptr(GChecksum) hash = g_checksum_new(G_CHECKSUM_SHA256);
    guint8 digest[32];
    gsize size = sizeof(digest);

    g_checksum_update(hash, (const guchar *)secret, -1);
    g_checksum_update(hash, (const guchar *)body, -1);
    g_checksum_get_digest(hash, digest, &size);

    char *text = g_base64_encode(digest, size);
    text[strcspn(text, "=")] = '\0';
    return text;
}
