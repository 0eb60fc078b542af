#include "sandbox/recording.h"

#include "base/lock.h"
#include "base/log.h"
#include "history/commands.h"
#include "history/query.h"
#include "history/retention.h"
#include "sandbox/stats.h"

/* A client's call waits for a guest no longer than the second of these. */
enum { POLL_MS = 5000, CATCH_UP_MS = 500 };

json_t *recording_summary(const struct sandbox_record *record)
{
    const struct spec *spec = &record->spec;

    return json_pack("{s:s, s:s?, s:s?, s:s?, s:I, s:s, s:O, s:i, s:I, s:I, s:s, s:o, s:s?}", "id",
                     record->id, "name", record->name, "key", record->tenant, "parent",
                     record->parent, "index", (json_int_t)record->index, "from", spec->from,
                     "labels", spec->labels, "cpus", spec->machine.cpus, "memory_bytes",
                     (json_int_t)spec->machine.memory_bytes, "created_ms",
                     (json_int_t)record->created_ms, "state", sandbox_state_name(record->state),
                     "reason", json_text(record->reason), "node", record->node);
}

static json_t *summary_of(struct sandbox *sandbox)
{
    json_t *cost = stats_totals(sandbox);

    LOCKED(&sandbox->lock);
    json_t *summary = recording_summary(&sandbox->record);
    json_object_set_new(summary, "cost", cost);
    return summary;
}

const json_t *recording_visible_mark(const json_t *mark, const char *tenant)
{
    return json_get_text(mark, "sandbox") &&
                   (!tenant || g_strcmp0(tenant, json_get_text(mark, "key")) == 0)
               ? mark
               : NULL;
}

/* The members by which a step names the snapshot that it starts from. */
static json_t *checkpoint_of(const struct origin *origin)
{
    return origin && origin->snapshot
               ? json_pack("{s:s, s:s, s:b}", "snapshot", origin->snapshot, "manifest",
                           origin->manifest_id.hex, "memory", origin->resumes)
               : json_object();
}

static json_t *event_step(enum event_type type, const struct origin *origin)
{
    json_t *step = json_pack("{s:s}", "event", events_type_name(type));

    json_object_update_new(step, checkpoint_of(origin));
    return step;
}

static void begin(struct supervisor *supervisor, struct sandbox *sandbox,
                  const struct origin *origin, const json_t *mark, bool with_memory)
{
    const struct sandbox_record *record = &sandbox->record;
    json_t *step = event_step(origin ? EVENT_CREATED : EVENT_FORKED, origin);
    json_t *summary = summary_of(sandbox);

    json_object_update_new(summary, checkpoint_of(origin));
    json_object_update_new(summary,
                           json_pack("{s:s*, s:O*}", "base", json_get_text(mark, "sandbox"),
                                     "base_step", json_object_get(mark, "step")));
    json_object_update_new(
        step, json_pack("{s:s, s:s*}", "from", record->spec.from, "parent", record->parent));
    journal_open(sandbox->journal, supervisor->artifacts->history, summary,
                 json_get_int(mark, "step"), record->spec.env);
    journal_note(sandbox->journal, STEP_START, step);
    if (with_memory)
        commands_continue(sandbox->journal, mark);
}

void recording_created(struct supervisor *supervisor, struct sandbox *sandbox,
                       const struct origin *origin)
{
    begin(supervisor, sandbox, origin, recording_visible_mark(origin->mark, sandbox->record.tenant),
          origin->resumes);
}

void recording_forked(struct supervisor *supervisor, struct sandbox *child, const json_t *mark,
                      bool booted)
{
    begin(supervisor, child, NULL, recording_visible_mark(mark, child->record.tenant), !booted);
}

static void hide_token(struct journal *journal, const char *token)
{
    g_autofree char *traffic = sandbox_traffic_token(token);

    journal_hide_token(journal, token);
    journal_hide_token(journal, traffic);
}

static void hide_tokens(struct sandbox *sandbox)
{
    g_mutex_lock(&sandbox->lock);
    g_autofree char *token = g_strdup(sandbox->record.token);
    const struct digest for_key = api_key_token(sandbox->record.key_id, token);
    g_mutex_unlock(&sandbox->lock);

    hide_token(sandbox->journal, token);
    if (sandbox->record.tenant)
        hide_token(sandbox->journal, for_key.hex);
}

/* Returns the summary that is stored, here or in the cluster. */
static json_t *find_summary(struct history *history, const char *id, bool taken, struct error *err)
{
    struct history_share *share = taken ? history->share : NULL;

    if (share && (history_flush(history, err) < 0 || share->refresh(share, err) < 0))
        log_warn("read the history of sandbox %s: %s", id, err->message);

    json_t *summary = query_summary(history, id, err);
    if (share && json_get_int(summary, "running") > 0 && share->fetch(share, id, err) < 0)
        log_warn("read the history of sandbox %s: %s", id, err->message);
    return summary;
}

static void adopt_commands(struct history *history, struct sandbox *sandbox)
{
    struct error ignored; /* their steps stay without an end */
    AUTO_JSON *running = query_running(history, sandbox->record.id, &ignored);
    const char *step;
    json_t *body;

    json_object_foreach (running, step, body)
        commands_adopt(sandbox->journal, g_ascii_strtoll(step, NULL, 10), body);
}

void recording_continue(struct supervisor *supervisor, struct sandbox *sandbox, bool taken)
{
    struct history *history = supervisor->artifacts->history;
    struct error ignored;

    if (!history_is_on(history))
        return;

    AUTO_JSON *stored = find_summary(history, sandbox->record.id, taken, &ignored);
    json_t *summary = stored ? json_copy(stored) : json_object();
    json_object_update_missing_new(summary, summary_of(sandbox));
    json_object_del(summary, "last_step");

    bool was_lost = taken && g_strcmp0(json_get_text(stored, "state"),
                                       sandbox_state_name(sandbox_state(sandbox))) != 0;
    const char *gap = !stored    ? "no history was kept before this step"
                      : was_lost ? "its node was lost, so its last steps there may be missing"
                      : !taken && history->has_gap && sandbox_is_live(sandbox)
                          ? "the last daemon ended abruptly or kept no history, so steps may be "
                            "missing"
                          : NULL;
    journal_open(sandbox->journal, history, summary, json_get_int(stored, "last_step"),
                 sandbox->record.spec.env);
    journal_lack_credentials(sandbox->journal,
                             json_array_size(sandbox->record.spec.credentials) > 0);
    hide_tokens(sandbox);
    adopt_commands(history, sandbox);
    if (gap)
        journal_note(sandbox->journal, STEP_GAP, json_pack("{s:s}", "reason", gap));
    if (was_lost)
        journal_describe(sandbox->journal, summary_of(sandbox));
}

void recording_restarted(struct sandbox *sandbox, enum event_type type, const struct origin *origin)
{
    if (origin)
        commands_interrupt(sandbox->journal, "the sandbox was rolled back");
    journal_note(sandbox->journal, origin ? STEP_ROLLBACK : STEP_STATE, event_step(type, origin));
    if (origin && origin->resumes)
        commands_continue(sandbox->journal,
                          recording_visible_mark(origin->mark, sandbox->record.tenant));
}

static void note_state(struct sandbox *sandbox, enum event_type type, const json_t *event)
{
    json_t *step = event_step(type, NULL);

    json_object_set(step, "reason", json_object_get(event, "reason"));
    if (type == EVENT_FAILED)
        commands_interrupt(sandbox->journal, "the sandbox failed");
    journal_note(sandbox->journal, STEP_STATE, step);
}

void recording_announce(struct supervisor *supervisor, struct sandbox *sandbox,
                        enum event_type type)
{
    json_t *event = sandbox_event(sandbox);

    if (type == EVENT_CREATED || type == EVENT_FORKED)
        hide_tokens(sandbox);
    else if (type != EVENT_RESUMED && type != EVENT_REBOOTED && type != EVENT_ROLLED_BACK)
        note_state(sandbox, type, event);
    journal_describe(sandbox->journal, summary_of(sandbox));
    events_emit(supervisor->artifacts->events, type, event);
}

/* Returns the last step of a history, and ends its summary likewise. */
static json_t *describe_end(struct sandbox *sandbox)
{
    json_t *summary = summary_of(sandbox);
    g_autofree char *time = text_timestamp(sandbox->removed_ms);
    json_t *step = json_pack("{s:s, s:O, s:O?, s:s}", "event", events_type_name(EVENT_REMOVED),
                             "reason", json_object_get(summary, "reason"), "cost",
                             json_object_get(summary, "cost"), "time", time);

    json_object_set_new(summary, "ended_ms", json_integer(sandbox->removed_ms));
    journal_describe(sandbox->journal, summary);
    return step;
}

void recording_removed(struct sandbox *sandbox)
{
    if (sandbox->handed_over) {
        journal_close(sandbox->journal);
        return;
    }
    commands_interrupt(sandbox->journal, "the sandbox ended");
    sandbox->removed_ms = clock_wall_ms();
    sandbox->end_step = journal_note(sandbox->journal, STEP_END, describe_end(sandbox));
}

/* The cost is final only now. */
void recording_close(struct sandbox *sandbox)
{
    if (sandbox->end_step)
        journal_amend(sandbox->journal, sandbox->end_step, STEP_END, describe_end(sandbox));
    journal_close(sandbox->journal);
}

static json_t *snapshot_step(const struct snapshot_request *request, const char *state)
{
    g_autofree char *name = snapshots_plain_name(request->name);

    return json_pack("{s:s, s:s, s:b, s:s}", "event", events_type_name(EVENT_SNAPSHOT_CREATED),
                     "snapshot", name, "memory", request->with_memory, "state", state);
}

json_t *recording_begin_snapshot(struct sandbox *sandbox, const struct snapshot_request *request)
{
    return commands_mark(sandbox->journal, STEP_SNAPSHOT, snapshot_step(request, "running"));
}

void recording_end_snapshot(struct sandbox *sandbox, const struct snapshot_request *request,
                            const json_t *description, const struct error *why)
{
    if (!request->mark)
        return;

    json_t *step = snapshot_step(request, description ? "stored" : "failed");
    json_object_set(step, "time", json_object_get(request->mark, "time"));
    json_object_set(step, "manifest", json_object_get(description, "manifest"));
    if (description)
        journal_list_snapshot(
            sandbox->journal,
            json_pack("{s:O, s:O, s:O, s:b, s:O}", "name", json_object_get(description, "name"),
                      "manifest", json_object_get(description, "manifest"), "step",
                      json_object_get(request->mark, "step"), "memory", request->with_memory,
                      "created_at", json_object_get(description, "created_at")));
    else
        json_object_set_new(step, "error", json_text(why->message));
    journal_amend(sandbox->journal, json_get_int(request->mark, "step"), STEP_SNAPSHOT, step);
}

/* The connection of a guest that can answer now, or NULL. */
static struct agent_conn *agent_to_poll(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);

    return sandbox->record.state == SANDBOX_RUNNING && sandbox->agent && !sandbox->suspension.causes
               ? agent_conn_ref(sandbox->agent)
               : NULL;
}

bool recording_is_due(struct sandbox *sandbox)
{
    AUTO(agent_conn_unrefp)
    struct agent_conn *agent = commands_are_due(sandbox->journal) ? agent_to_poll(sandbox) : NULL;

    return agent || journal_has_egress(sandbox->journal);
}

static void poll_guest(struct sandbox *sandbox, bool all, int64_t timeout_ms)
{
    AUTO(agent_conn_unrefp) struct agent_conn *agent = agent_to_poll(sandbox);

    if (agent)
        commands_poll(sandbox->journal, agent, all, wait_for_ms(timeout_ms));
    journal_note_egress(sandbox->journal);
}

void recording_poll(struct sandbox *sandbox)
{
    poll_guest(sandbox, false, POLL_MS);
}

void recording_catch_up(struct sandbox *sandbox)
{
    poll_guest(sandbox, true, CATCH_UP_MS);
}

int recording_expire(struct supervisor *supervisor, struct error *err)
{
    struct history *history = supervisor->artifacts->history;
    int64_t listed_ms = clock_wall_ms();
    g_autoptr(GPtrArray) sandboxes = supervisor_list_all(supervisor, err);
    AUTO_JSON *snapshots =
        sandboxes ? catalog_list(supervisor->artifacts->catalog, CATALOG_SNAPSHOTS, err) : NULL;
    AUTO_JSON *live = json_object();
    AUTO_JSON *pinned = json_object();
    struct error logged; /* a full disk is all the more reason to go on */

    if (!snapshots || (history->share && history->share->refresh(history->share, err) < 0))
        return -1;
    history_flush(history, &logged);
    for (guint i = 0; i < sandboxes->len; i++)
        json_object_set_new(live, ((struct sandbox_info *)sandboxes->pdata[i])->record.id,
                            json_true());
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        json_object_set_new(pinned,
                            json_get_text(snapshots_mark(json_array_get(snapshots, i)), "sandbox"),
                            json_true());
    return retention_apply(history, live, listed_ms, pinned, err);
}
