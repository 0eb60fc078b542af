#include "history/journal.h"

#include "base/lock.h"
#include "base/text.h"
#include "base/wait.h"
#include "history/secrets.h"

enum {
    TEXT_MAX_BYTES = 1024,
    CODE_MAX_BYTES = 8 * 1024,
    EGRESS_MAX_ENTRIES = 64,
    EGRESS_INTERVAL_MS = 5000,
    SNAPSHOTS_LISTED = 50,
    RECENT_TEXTS = 256,
    LATEST_TEXTS = 8 * 1024,
    CREDENTIAL_TEXTS = 16 * 1024,
};

struct journal *journal_new(struct record *egress)
{
    struct journal *journal = g_new0(struct journal, 1);

    journal->egress = egress;
    journal->variables = json_object();
    journal->recent = json_object();
    journal->credentials = json_object();
    return journal;
}

void journal_free(struct journal *journal)
{
    g_clear_pointer(&journal->running, g_ptr_array_unref);
    json_decref(journal->summary);
    json_decref(journal->variables);
    json_decref(journal->recent);
    json_decref(journal->credentials);
    g_mutex_clear(&journal->lock);
    g_free(journal);
}

json_t *journal_hide(const struct journal *journal, const json_t *more, const char *text,
                     size_t size, size_t start, size_t end)
{
    const json_t *const sets[] = { journal->recent, journal->variables, journal->credentials, more,
                                   NULL };

    return secrets_hide(sets, text, size, start, end);
}

static json_t *hide_text(const struct journal *journal, const json_t *more, const json_t *value,
                         size_t most_bytes)
{
    const char *text = json_string_value(value);
    size_t size = json_string_length(value);

    return journal_hide(journal, more, text, size, 0,
                        text_whole_characters(text, MIN(size, most_bytes)));
}

void journal_hide_members(const struct journal *journal, const json_t *more, json_t *fields)
{
    static const char *const texts[] = { "cwd", "destination", "error", "path", "reason" };
    json_t *code = json_object_get(fields, "code");
    const char *user = json_get_text(fields, "user");
    json_t *item;
    size_t i;

    for (i = 0; i < COUNT_OF(texts); i++)
        if (json_is_string(item = json_object_get(fields, texts[i])))
            json_object_set_new(fields, texts[i], hide_text(journal, more, item, TEXT_MAX_BYTES));
    json_array_foreach (json_object_get(fields, "paths"), i, item)
        json_array_set_new(json_object_get(fields, "paths"), i,
                           hide_text(journal, more, item, TEXT_MAX_BYTES));
    if (json_string_length(code) > CODE_MAX_BYTES)
        json_object_set_new(fields, "shortened", json_true());
    if (json_is_string(code))
        json_object_set_new(fields, "code", hide_text(journal, more, code, CODE_MAX_BYTES));
    if (user) {
        g_autofree char *shown = g_strndup(*user ? user : "root", TEXT_NAME_MAX);

        json_object_set_new(fields, "user", json_text(shown));
    }
}

static void put_summary(struct journal *journal)
{
    journal->summary_is_due = !history_put_summary(journal->history, journal->summary);
}

void journal_open(struct journal *journal, struct history *history, json_t *summary,
                  int64_t last_step, const json_t *variables)
{
    LOCKED(&journal->lock);

    journal->summary = summary;
    if (!history_is_on(history))
        return;
    journal->history = history;
    journal->last_step = last_step;
    journal->summary_is_due = true;
    secrets_add_variables(journal->variables, variables);
}

void journal_close(struct journal *journal)
{
    LOCKED(&journal->lock);
    journal->history = NULL;
}

void journal_describe(struct journal *journal, json_t *fields)
{
    AUTO_JSON *owned = fields;

    LOCKED(&journal->lock);
    if (!journal->history)
        return;
    journal_hide_members(journal, NULL, owned);
    json_object_update(journal->summary, owned);
    json_object_set_new(journal->summary, "running",
                        json_integer(journal->running ? journal->running->len : 0));
    put_summary(journal);
}

void journal_list_snapshot(struct journal *journal, json_t *snapshot)
{
    AUTO_JSON *owned = snapshot;

    LOCKED(&journal->lock);
    if (!journal->history)
        return;
    if (!json_object_get(journal->summary, "snapshots"))
        json_object_set_new(journal->summary, "snapshots", json_array());

    json_t *snapshots = json_object_get(journal->summary, "snapshots");
    json_array_append(snapshots, owned);
    if (json_array_size(snapshots) > SNAPSHOTS_LISTED)
        json_array_remove(snapshots, 0);
    put_summary(journal);
}

static void add_time(json_t *body)
{
    g_autofree char *now = text_timestamp(clock_wall_ms());

    json_object_set_new(body, "time", json_string(now));
}

bool journal_put(struct journal *journal, int64_t step, enum history_kind kind, const json_t *body)
{
    return history_put_step(journal->history, json_get_text(journal->summary, "key"),
                            json_get_text(journal->summary, "id"), step, kind, body);
}

/* The gap takes the number of the last step that was lost. */
static int64_t append(struct journal *journal, enum history_kind kind, json_t *body)
{
    AUTO_JSON *gap =
        journal->lost_steps
            ? json_pack("{s:n, s:o}", "time", "reason",
                        json_sprintf("%ld steps could not be stored", journal->lost_steps))
            : NULL;

    if (journal->summary_is_due)
        put_summary(journal);
    if (gap && journal_put(journal, journal->last_step, STEP_GAP, gap))
        journal->lost_steps = 0;
    if (!json_object_get(body, "time"))
        add_time(body);
    if (!journal_put(journal, ++journal->last_step, kind, body))
        journal->lost_steps++;
    return journal->last_step;
}

static void note_egress(struct journal *journal)
{
    if (!record_has_news(journal->egress))
        return;

    const json_t *const sets[] = { journal->recent, journal->variables, journal->credentials,
                                   NULL };
    bool goes_on = journal->egress_step && journal->egress_step == journal->last_step;
    AUTO_JSON *body = record_take_news(journal->egress, goes_on, EGRESS_MAX_ENTRIES);
    json_t *entry;
    size_t i;

    json_array_foreach (json_object_get(body, "entries"), i, entry) {
        if (json_get_text(entry, "name"))
            json_object_set_new(entry, "name",
                                secrets_hide_in_host(sets, json_get_text(entry, "name")));
        journal_hide_members(journal, NULL, entry);
    }
    if (goes_on) {
        add_time(body);
        journal_put(journal, journal->egress_step, STEP_EGRESS, body);
    } else {
        journal->egress_step = append(journal, STEP_EGRESS, body);
    }
    journal->egress_due_ms = clock_monotonic_ms() + EGRESS_INTERVAL_MS;
}

void journal_note_egress(struct journal *journal)
{
    LOCKED(&journal->lock);
    if (journal->history)
        note_egress(journal);
}

bool journal_has_egress(struct journal *journal)
{
    if (!g_mutex_trylock(&journal->lock))
        return false;

    bool due = journal->history && clock_monotonic_ms() >= journal->egress_due_ms &&
               record_has_news(journal->egress);
    g_mutex_unlock(&journal->lock);
    return due;
}

int64_t journal_append(struct journal *journal, enum history_kind kind, json_t *body)
{
    note_egress(journal);
    return append(journal, kind, body);
}

int64_t journal_note(struct journal *journal, enum history_kind kind, json_t *fields)
{
    AUTO_JSON *body = fields;

    LOCKED(&journal->lock);
    if (!journal->history)
        return 0;
    journal_hide_members(journal, NULL, body);
    return journal_append(journal, kind, body);
}

void journal_amend(struct journal *journal, int64_t step, enum history_kind kind, json_t *fields)
{
    AUTO_JSON *body = fields;

    LOCKED(&journal->lock);
    if (!journal->history)
        return;
    journal_hide_members(journal, NULL, body);
    journal_put(journal, step, kind, body);
}

void journal_hide_token(struct journal *journal, const char *token)
{
    LOCKED(&journal->lock);
    if (journal->history)
        secrets_add(journal->variables, "token", token, strlen(token));
}

void journal_hide_variables(struct journal *journal, const json_t *variables)
{
    LOCKED(&journal->lock);
    if (!journal->history)
        return;
    /* The low limit comes first, so that the step which has these variables finds them. */
    secrets_limit(journal->recent, RECENT_TEXTS);
    secrets_add_variables(journal->recent, variables);
    secrets_limit(journal->recent, LATEST_TEXTS);
}

void journal_hide_credential(struct journal *journal, const char *name, const void *value,
                             size_t size)
{
    g_autofree char *label = g_strconcat("credential:", name, NULL);

    LOCKED(&journal->lock);
    if (!journal->history)
        return;
    secrets_limit(journal->credentials, CREDENTIAL_TEXTS);
    secrets_add(journal->credentials, label, value, size);
}

void journal_lack_credentials(struct journal *journal, bool lacks)
{
    LOCKED(&journal->lock);
    journal->lacks_credentials = lacks;
}

/* The texts of a set need not be UTF-8. */
static void add_all(json_t *set, json_t *more)
{
    const char *text;
    json_t *value;

    json_object_foreach (more, text, value)
        json_object_set_nocheck(set, text, value);
}

void journal_inherit_secrets(struct journal *child, struct journal *parent)
{
    AUTO_JSON *recent = json_object();
    AUTO_JSON *credentials = json_object();

    g_mutex_lock(&parent->lock);
    add_all(recent, parent->recent);
    add_all(credentials, parent->credentials);
    g_mutex_unlock(&parent->lock);

    LOCKED(&child->lock);
    add_all(child->recent, recent);
    add_all(child->credentials, credentials);
}
