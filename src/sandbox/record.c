#include "sandbox/record.h"

#include "base/io.h"
#include "base/tenant.h"
#include "base/text.h"
#include "store/store.h"

enum { FAILED_KEEP_MS = 24 * 3600 * 1000 };

#define TO(state) (1U << SANDBOX_##state)

static const struct {
    const char *name;
    unsigned next; /* the states that may follow */
} states[SANDBOX_STATE_COUNT] = {
    [SANDBOX_STARTING] = { "resealing", TO(RUNNING) | TO(FAILED) | TO(REMOVED) },
    [SANDBOX_RUNNING] = { "running", TO(PAUSED) | TO(REBOOTING) | TO(FAILED) | TO(REMOVED) },
    [SANDBOX_PAUSED] = { "paused", TO(RESUMING) | TO(REMOVED) },
    [SANDBOX_RESUMING] = { "paused", TO(RUNNING) | TO(PAUSED) | TO(REMOVED) },
    [SANDBOX_REBOOTING] = { "running", TO(RUNNING) | TO(FAILED) | TO(REMOVED) },
    [SANDBOX_FAILED] = { "failed", TO(RECOVERING) | TO(PAUSED) | TO(REMOVED) },
    [SANDBOX_RECOVERING] = { "failed", TO(RUNNING) | TO(FAILED) | TO(REMOVED) },
    [SANDBOX_REMOVED] = { "removed", 0 },
};

const char *sandbox_state_name(enum sandbox_state state)
{
    return states[state].name;
}

bool sandbox_state_may_change(enum sandbox_state from, enum sandbox_state to)
{
    return states[from].next & (1U << to);
}

bool sandbox_state_is_live(enum sandbox_state state)
{
    return state != SANDBOX_PAUSED && state != SANDBOX_FAILED && state != SANDBOX_REMOVED;
}

bool sandbox_state_is_paused(enum sandbox_state state)
{
    return state == SANDBOX_PAUSED || state == SANDBOX_RESUMING;
}

static json_t *empty_report(void)
{
    return json_pack("{s:[], s:[], s:[]}", "steps", "shared", "warnings");
}

void sandbox_record_init(struct sandbox_record *record, const struct spec *spec)
{
    uint8_t random[SANDBOX_ID_LENGTH / 2];

    *record = (struct sandbox_record){ .epoch = 1,
                                       .created_ms = clock_wall_ms(),
                                       .report = empty_report() };
    spec_copy(spec, &record->spec);

    /* An id starts with a letter, because a hostname of digits alone reads as an address. */
    io_random(random, sizeof(random));
    io_hex(random, sizeof(random), record->id);
    record->id[0] = (char)('a' + random[0] % 6);
}

void sandbox_record_copy(const struct sandbox_record *record, struct sandbox_record *out)
{
    *out = *record;
    spec_copy(&record->spec, &out->spec);
    out->tenant = g_strdup(record->tenant);
    out->parent = g_strdup(record->parent);
    out->attempt = g_strdup(record->attempt);
    out->name = g_strdup(record->name);
    out->reason = g_strdup(record->reason);
    out->node = g_strdup(record->node);
    json_incref(out->network);
    json_incref(out->report);
    json_incref(out->stored);
}

static void update_text(char **text, const char *from)
{
    if (g_strcmp0(*text, from) != 0) {
        g_free(*text);
        *text = g_strdup(from);
    }
}

/* The holder of `busy` reads the epoch and the pause's members, so they are written only to change.
 */
void sandbox_record_update(struct sandbox_record *record, const struct sandbox_record *from)
{
    update_text(&record->name, from->name);
    update_text(&record->reason, from->reason);
    memcpy(record->token, from->token, sizeof(record->token));
    memcpy(record->generation, from->generation, sizeof(record->generation));
    memcpy(record->key_id, from->key_id, sizeof(record->key_id));
    json_incref(from->network);
    json_decref(record->network);
    record->network = from->network;
    record->ttl_ms = from->ttl_ms;
    record->ttl_capped = from->ttl_capped;
    record->expires_ms = from->expires_ms;
    record->retention_ms = from->retention_ms;
    record->failed_ms = from->failed_ms;
    record->paused_ms = from->paused_ms;
    record->evicted = from->evicted;
    if (record->epoch != from->epoch)
        record->epoch = from->epoch;
    if (strcmp(record->manifest.hex, from->manifest.hex) != 0) {
        record->manifest = from->manifest;
        json_decref(record->stored);
        record->stored = json_incref(from->stored);
        record->paused_disk_only = from->paused_disk_only;
        record->paused_unfrozen = from->paused_unfrozen;
        record->paused_without_hooks = from->paused_without_hooks;
    }
}

void sandbox_record_clear(struct sandbox_record *record)
{
    spec_clear(&record->spec);
    g_free(record->tenant);
    g_free(record->parent);
    g_free(record->attempt);
    g_free(record->name);
    g_free(record->reason);
    g_free(record->node);
    json_decref(record->network);
    json_decref(record->report);
    json_decref(record->stored);
    *record = (struct sandbox_record){ 0 };
}

/*
 * The row has no column for `failed_ms`. For a sandbox that failed before it ran, the column
 * `expires_ms` has the time at which the sandbox will be removed.
 */
json_t *sandbox_record_to_row(const struct sandbox_record *record)
{
    int64_t end_ms =
        sandbox_record_has_run(record) ? record->expires_ms : sandbox_record_end_ms(record);
    json_t *row = json_pack("{s:s, s:s?, s:I, s:I, s:O*, s:I, s:i, s:s?}", "id", record->id,
                            "parent", record->parent, "epoch", (json_int_t)record->epoch, "sibling",
                            (json_int_t)record->index, "profile", record->spec.document,
                            "created_ms", (json_int_t)record->created_ms, "bound",
                            record->ephemeral, "request", record->attempt);

    json_object_update_new(row, json_pack("{s:s, s:s?, s:o, s:s, s:s, s:O, s:O}", "state",
                                          sandbox_state_name(record->state), "name", record->name,
                                          "reason", json_text(record->reason), "token",
                                          record->token, "generation", record->generation,
                                          "network", record->network, "report", record->report));
    json_object_update_new(
        row,
        json_pack("{s:i, s:i, s:i, s:I, s:I, s:I}", "pause_on_ttl", record->policy.pauses,
                  "drops_memory", record->policy.drops_memory, "auto_resume",
                  record->policy.auto_resume, "ttl_ms", (json_int_t)record->ttl_ms, "expires_ms",
                  (json_int_t)end_ms, "retention_ms", (json_int_t)record->retention_ms));
    json_object_update_new(
        row, json_pack("{s:s?, s:I, s:i, s:i, s:i, s:i}", "manifest",
                       digest_text_or_null(&record->manifest), "paused_ms",
                       (json_int_t)record->paused_ms, "paused_disk_only", record->paused_disk_only,
                       "paused_unfrozen", record->paused_unfrozen, "paused_without_hooks",
                       record->paused_without_hooks, "evicted", record->evicted));
    json_object_set_new(row, "totals", meter_totals_to_json(&record->totals));
    if (record->tenant)
        json_object_update_new(row, json_pack("{s:i, s:s, s:s, s:O?}", "ttl_capped",
                                              record->ttl_capped, "tenant", record->tenant,
                                              "key_id", record->key_id, "stored",
                                              record->manifest.hex[0] ? record->stored : NULL));
    return row;
}

int sandbox_record_from_row(const json_t *row, struct sandbox_record *out, struct error *err)
{
    const char *id = json_get_text(row, "id");
    const char *token = json_get_text(row, "token");
    const char *generation = json_get_text(row, "generation");
    const char *manifest = json_get_text(row, "manifest");
    bool running = g_strcmp0(json_get_text(row, "state"), sandbox_state_name(SANDBOX_RUNNING)) == 0;
    bool has_run = token && *token;
    int64_t end_ms = json_get_int(row, "expires_ms");

    *out = (struct sandbox_record){
        .tenant = g_strdup(json_get_text(row, "tenant")),
        .stored = json_copy(json_object_get(row, "stored")),
        .parent = g_strdup(json_get_text(row, "parent")),
        .epoch = json_get_int(row, "epoch"),
        .index = json_get_int(row, "sibling"),
        .created_ms = json_get_int(row, "created_ms"),
        .policy = { .pauses = json_get_int(row, "pause_on_ttl"),
                    .drops_memory = json_get_int(row, "drops_memory"),
                    .auto_resume = json_get_int(row, "auto_resume") },
        .ephemeral = json_get_int(row, "bound"),
        .attempt = g_strdup(json_get_text(row, "request")),
        .state = running    ? SANDBOX_RUNNING
                 : manifest ? SANDBOX_PAUSED
                            : SANDBOX_FAILED,
        .name = g_strdup(json_get_text(row, "name")),
        .reason = g_strdup(json_get_text(row, "reason")),
        .network = json_incref(json_object_get(row, "network")),
        .report = empty_report(),
        .totals = meter_totals_from_json(json_object_get(row, "totals")),
        .ttl_capped = json_get_int(row, "ttl_capped"),
        .ttl_ms = json_get_int(row, "ttl_ms"),
        .expires_ms = has_run ? end_ms : 0,
        .retention_ms = json_get_int(row, "retention_ms"),
        .failed_ms = has_run ? 0 : end_ms - FAILED_KEEP_MS,
        .manifest = digest_from_text(manifest),
        .paused_ms = json_get_int(row, "paused_ms"),
        .paused_disk_only = json_get_int(row, "paused_disk_only"),
        .paused_unfrozen = json_get_int(row, "paused_unfrozen"),
        .paused_without_hooks = json_get_int(row, "paused_without_hooks"),
        .evicted = json_get_int(row, "evicted"),
    };
    if (!id || !token || !generation || !json_is_object(out->network))
        return error_set(err, ERROR_DAMAGED, "its record is incomplete");
    g_strlcpy(out->id, id, sizeof(out->id));
    if (json_get_text(row, "key_id"))
        g_strlcpy(out->key_id, json_get_text(row, "key_id"), sizeof(out->key_id));
    g_strlcpy(out->token, token, sizeof(out->token));
    g_strlcpy(out->generation, generation, sizeof(out->generation));
    json_object_update(out->report, json_object_get(row, "report"));
    return spec_load(json_object_get(row, "profile"), &out->spec, err);
}

void sandbox_record_fail(struct sandbox_record *record, const char *reason)
{
    /* A sandbox that never ran gives its name back, so that the same command can be tried again. */
    if (record->state == SANDBOX_STARTING)
        g_clear_pointer(&record->name, g_free);
    record->state = SANDBOX_FAILED;
    g_free(record->reason);
    record->reason = text_printable(reason, -1);
    record->failed_ms = clock_wall_ms();
}

bool sandbox_record_pauses(const struct sandbox_record *record)
{
    return record->policy.pauses || (record->ttl_capped && !record->ephemeral);
}

bool sandbox_record_has_run(const struct sandbox_record *record)
{
    return record->token[0];
}

int64_t sandbox_record_end_ms(const struct sandbox_record *record)
{
    bool failed = record->state == SANDBOX_FAILED || record->state == SANDBOX_RECOVERING;

    if (failed && !sandbox_record_has_run(record))
        return record->failed_ms + FAILED_KEEP_MS;
    if (failed && sandbox_record_pauses(record))
        return 0;
    if (sandbox_state_is_paused(record->state) && !record->evicted)
        return record->retention_ms ? record->paused_ms + record->retention_ms : 0;
    return record->expires_ms;
}

bool sandbox_record_has_expired(const struct sandbox_record *record)
{
    int64_t end_ms = sandbox_record_end_ms(record);

    return end_ms && end_ms <= clock_wall_ms();
}

static bool is_within(const struct sandbox_record *record, const char *reference)
{
    return tenant_owns(NULL, reference) || tenant_owns(record->tenant, reference);
}

bool sandbox_record_is_called(const struct sandbox_record *record, const char *reference)
{
    return g_strcmp0(record->name, reference) == 0 ||
           (strcmp(record->id, tenant_unqualified(reference)) == 0 && is_within(record, reference));
}

bool sandbox_record_has_prefix(const struct sandbox_record *record, const char *reference)
{
    return g_str_has_prefix(record->id, tenant_unqualified(reference)) &&
           is_within(record, reference);
}

/* An evicted sandbox keeps its place. A failed one keeps its disk, which nothing else would bound.
 */
json_t *sandbox_record_usage(const struct sandbox_record *record)
{
    bool live = sandbox_state_is_live(record->state) ||
                (record->state == SANDBOX_PAUSED && record->evicted);
    bool counts = live || (record->state == SANDBOX_FAILED && sandbox_record_has_run(record));
    json_int_t memory_bytes = live ? (json_int_t)record->spec.machine.memory_bytes : 0;

    return json_pack("{s:o*, s:O*}", "sandboxes",
                     counts ? json_pack("{s:I}", record->id, memory_bytes) : NULL, "stored",
                     record->state == SANDBOX_PAUSED && !live ? record->stored : NULL);
}

json_t *sandbox_record_identity(const struct sandbox_record *record)
{
    return json_pack("{s:s, s:s?, s:I, s:I}", "id", record->id, "parent", record->parent, "epoch",
                     (json_int_t)record->epoch, "index", (json_int_t)record->index);
}

char *sandbox_traffic_token(const char *token)
{
    g_autofree char *input = g_strconcat("traffic ", token, NULL);

    return g_strdup(*token ? digest_of(input, strlen(input)).hex : "");
}
