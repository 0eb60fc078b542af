/* E2B's routes for the logs of sandboxes and of builds. An entry is {timestamp, level, message}. */
#include "api/handlers/handlers.h"
#include "base/text.h"
#include "history/query.h"
#include "sandbox/recording.h"
#include "template/builds.h"

#define CURSOR_MAX_MS INT64_C(253402300799999) /* in the year 9999, so that timestamps sort */

enum { STEPS_SHOWN = 5000, COMMAND_MAX_BYTES = 500, ENTRIES_MAX = 1000 };

static json_t *entry_new(const char *timestamp, const char *level, const char *message)
{
    g_autofree char *printable = text_printable(message, -1);

    return json_pack("{s:s, s:s, s:s, s:{}}", "timestamp", timestamp, "level", level, "message",
                     printable, "fields");
}

static void add_start(const json_t *step, GPtrArray *entries)
{
    const json_t *argv = json_object_get(step, "argv");
    g_autoptr(GString) message = g_string_new(NULL);

    g_string_printf(message, "command %ld started:", json_get_int(step, "pid"));
    for (size_t i = 0; i < json_array_size(argv); i++)
        g_string_append_printf(message, " %s", json_string_value(json_array_get(argv, i)));
    if (message->len > COMMAND_MAX_BYTES)
        g_string_append(
            g_string_truncate(message, text_whole_characters(message->str, COMMAND_MAX_BYTES)),
            "...");
    g_ptr_array_add(entries, entry_new(json_get_text(step, "time"), "info", message->str));
}

static void add_end(const json_t *step, GPtrArray *entries)
{
    int64_t pid = json_get_int(step, "pid");
    int64_t signal = json_get_int(step, "signal");
    g_autofree char *message =
        signal ? g_strdup_printf("command %ld was killed by signal %ld", pid, signal)
               : g_strdup_printf("command %ld exited with status %ld", pid,
                                 json_get_int(step, "exit_code"));

    g_ptr_array_add(entries, entry_new(json_get_text(step, "ended_at"), "info", message));
}

/* `event` is an event, or the step of one. */
static void add_event(const char *type, const json_t *event, GPtrArray *entries)
{
    const char *level = strcmp(type, events_type_name(EVENT_FAILED)) == 0      ? "error"
                        : strcmp(type, events_type_name(EVENT_SUSPENDED)) == 0 ? "warn"
                                                                               : "info";
    g_autofree char *message = g_strjoin(": ", type, json_get_text(event, "reason"), NULL);

    g_ptr_array_add(entries, entry_new(json_get_text(event, "time"), level, message));
}

/* Where the history is off or cannot be read, the log has the events that are still kept. */
static void add_events(const struct request *request, GPtrArray *entries)
{
    const struct sandbox_record *record = &request->sandbox->record;
    struct error none;
    AUTO_JSON *all = events_after(events_of(request->artifacts->events, record->tenant),
                                  &(int64_t){ 0 }, wait_for_ms(0), &none);
    const json_t *event;
    size_t i;

    json_array_foreach (all, i, event)
        if (g_strcmp0(json_get_text(event, "sandbox"), record->id) == 0)
            add_event(json_get_text(event, "type"), event, entries);
}

/* A log has only the sandbox's own steps. */
static int add_steps(const struct request *request, GPtrArray *entries, struct error *err)
{
    struct history *history = request->artifacts->history;
    const char *id = request->sandbox->record.id;
    const json_t *step;
    bool more;
    size_t i;

    recording_catch_up(request->sandbox);

    AUTO_JSON *summary = history_flush(history, err) < 0 ? NULL : query_summary(history, id, err);
    const struct page_request page = {
        .after = json_get_int(summary, "base_step"),
        .before = INT64_MAX,
        .kinds = 1U << STEP_START | 1U << STEP_COMMAND | 1U << STEP_SNAPSHOT | 1U << STEP_ROLLBACK |
                 1U << STEP_STATE,
        .limit = STEPS_SHOWN,
    };
    AUTO_JSON *steps = summary ? query_page(history, id, &page, &more, err) : NULL;

    json_array_foreach (steps, i, step) {
        if (json_get_text(step, "event") && !json_get_text(step, "error"))
            add_event(json_get_text(step, "event"), step, entries);
        if (json_get_int(step, "pid") && !json_get_int(step, "continues"))
            add_start(step, entries);
        if (json_get_text(step, "ended_at"))
            add_end(step, entries);
    }
    return steps ? 0 : -1;
}

static int oldest_first(const void *a, const void *b)
{
    return strcmp(json_get_text(*(json_t *const *)a, "timestamp"),
                  json_get_text(*(json_t *const *)b, "timestamp"));
}

static json_t *sandbox_entries(struct request *request, struct error *err)
{
    g_autoptr(GPtrArray) order = g_ptr_array_new();

    if (!request_sandbox(request, err))
        return NULL;
    if (!history_is_on(request->artifacts->history) || add_steps(request, order, err) < 0)
        add_events(request, order);
    g_ptr_array_sort(order, oldest_first);

    json_t *entries = json_array();
    for (guint i = 0; i < order->len; i++)
        json_array_append_new(entries, order->pdata[i]);
    return entries;
}

/* Returns -1 for a word that is no level. */
static int rank_of(const char *level)
{
    static const char *const levels[] = { "debug", "info", "warn", "error" };
    int rank = COUNT_OF(levels) - 1;

    while (rank >= 0 && strcmp(levels[rank], level) != 0)
        rank--;
    return rank;
}

/* Returns what the query asks for of `entries`, which are oldest first, or may be NULL. */
static json_t *select_entries(struct request *request, const json_t *entries, struct error *err)
{
    const char *direction = request_query(request, "direction", "forward");
    const char *search = request_query(request, "search", "");
    int least_rank = rank_of(request_query(request, "level", "debug"));
    bool backward = strcmp(direction, "backward") == 0;
    int64_t cursor_ms = backward ? CURSOR_MAX_MS : 0;
    int64_t limit = ENTRIES_MAX;

    if (!entries || request_query_int(request, "start", 0, CURSOR_MAX_MS, &cursor_ms, err) < 0 ||
        request_query_int(request, "cursor", 0, CURSOR_MAX_MS, &cursor_ms, err) < 0 ||
        request_query_int(request, "limit", 0, ENTRIES_MAX, &limit, err) < 0)
        return NULL;
    if (least_rank < 0 || (!backward && strcmp(direction, "forward") != 0)) {
        error_set(err, ERROR_INVALID, "%s",
                  least_rank < 0 ? "level must be debug, info, warn or error"
                                 : "direction must be forward or backward");
        return NULL;
    }

    g_autofree char *cursor = text_timestamp(cursor_ms);
    size_t count = json_array_size(entries);
    json_t *chosen = json_array();
    for (size_t i = 0; i < count && json_array_size(chosen) < (size_t)limit; i++) {
        json_t *entry = json_array_get(entries, backward ? count - 1 - i : i);
        int order = strcmp(json_get_text(entry, "timestamp"), cursor);

        if ((backward ? order <= 0 : order >= 0) &&
            rank_of(json_get_text(entry, "level")) >= least_rank &&
            strstr(json_get_text(entry, "message"), search))
            json_array_append(chosen, entry);
    }
    return chosen;
}

static int reply_entries(struct request *request, const json_t *entries, struct error *err)
{
    json_t *chosen = select_entries(request, entries, err);

    return chosen ? reply_json(request, MHD_HTTP_OK, json_pack("{s:o}", "logs", chosen)) : -1;
}

int handle_build_log(struct request *request, struct error *err)
{
    AUTO_JSON *entries = builds_log(request->service->builds, request_tenant(request),
                                    request->second_parameter, err);

    return reply_entries(request, entries, err);
}

int handle_sandbox_log(struct request *request, struct error *err)
{
    AUTO_JSON *entries = sandbox_entries(request, err);

    return reply_entries(request, entries, err);
}

/* The first version of the route gives each entry in two forms. */
int handle_sandbox_log_lines(struct request *request, struct error *err)
{
    AUTO_JSON *entries = sandbox_entries(request, err);
    json_t *chosen = select_entries(request, entries, err);
    const json_t *entry;
    size_t i;

    if (!chosen)
        return -1;

    json_t *lines = json_array();
    json_array_foreach (chosen, i, entry) {
        g_autofree char *line = json_encode(entry, 0);

        json_array_append_new(lines, json_pack("{s:s, s:s}", "timestamp",
                                               json_get_text(entry, "timestamp"), "line", line));
    }
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:o, s:o}", "logs", lines, "logEntries", chosen));
}
