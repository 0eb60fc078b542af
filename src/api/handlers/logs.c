/* E2B's routes for the logs of sandboxes and of builds. An entry is {timestamp, level, message}. */
#include "api/handlers/logs.h"

#include "api/handlers/handlers.h"
#include "base/lock.h"
#include "base/text.h"
#include "template/builds.h"

#include <sys/wait.h>

#define CURSOR_MAX_MS INT64_C(253402300799999) /* in the year 9999, so that timestamps sort */

enum { COMMAND_ENTRIES_KEPT = 10000, COMMAND_MAX_BYTES = 500, ENTRIES_MAX = 1000 };

struct noted {
    int64_t wall_ms;
    char sandbox[SANDBOX_ID_LENGTH + 1];
    char message[];
};

static void note(const struct request *request, const char *message)
{
    struct command_log *log = &request->service->commands;
    struct noted *noted = g_malloc(sizeof(*noted) + strlen(message) + 1);

    g_strlcpy(noted->sandbox, request->sandbox->record.id, sizeof(noted->sandbox));
    memcpy(noted->message, message, strlen(message) + 1);

    LOCKED(&log->lock);
    noted->wall_ms = clock_wall_ms();
    g_queue_push_tail(&log->entries, noted);
    if (log->entries.length > COMMAND_ENTRIES_KEPT)
        g_free(g_queue_pop_head(&log->entries));
}

void logs_note_start(const struct request *request, uint32_t pid, const char *const *argv)
{
    g_autoptr(GString) message = g_string_new(NULL);

    g_string_printf(message, "command %u started:", pid);
    for (; *argv && message->len <= COMMAND_MAX_BYTES; argv++)
        g_string_append_printf(message, " %.*s", COMMAND_MAX_BYTES, *argv);
    if (message->len > COMMAND_MAX_BYTES)
        g_string_append(
            g_string_truncate(message, text_whole_characters(message->str, COMMAND_MAX_BYTES)),
            "...");
    note(request, message->str);
}

void logs_note_end(const struct request *request, uint32_t pid, int status)
{
    g_autofree char *message =
        WIFEXITED(status)
            ? g_strdup_printf("command %u exited with status %d", pid, WEXITSTATUS(status))
            : g_strdup_printf("command %u was killed by signal %d", pid, WTERMSIG(status));

    note(request, message);
}

void logs_clear(struct command_log *log)
{
    g_queue_clear_full(&log->entries, g_free);
}

static json_t *entry_new(const char *timestamp, const char *level, const char *message)
{
    g_autofree char *printable = text_printable(message, -1);

    return json_pack("{s:s, s:s, s:s, s:{}}", "timestamp", timestamp, "level", level, "message",
                     printable, "fields");
}

static void add_commands(struct command_log *log, const char *id, GPtrArray *entries)
{
    LOCKED(&log->lock);

    for (const GList *item = log->entries.head; item; item = item->next) {
        const struct noted *noted = item->data;

        if (strcmp(noted->sandbox, id) != 0)
            continue;

        g_autofree char *timestamp = text_timestamp(noted->wall_ms);
        g_ptr_array_add(entries, entry_new(timestamp, "info", noted->message));
    }
}

static void add_events(struct events *events, const char *id, GPtrArray *entries)
{
    struct error none;
    AUTO_JSON *all = events_after(events, &(int64_t){ 0 }, wait_for_ms(0), &none);
    const json_t *event;
    size_t i;

    json_array_foreach (all, i, event) {
        if (g_strcmp0(json_get_text(event, "sandbox"), id) != 0)
            continue;

        const char *type = json_get_text(event, "type");
        const char *level = strcmp(type, events_type_name(EVENT_FAILED)) == 0      ? "error"
                            : strcmp(type, events_type_name(EVENT_SUSPENDED)) == 0 ? "warn"
                                                                                   : "info";
        g_autofree char *message = g_strjoin(": ", type, json_get_text(event, "reason"), NULL);
        g_ptr_array_add(entries, entry_new(json_get_text(event, "time"), level, message));
    }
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
    add_events(events_of(request->artifacts->events, request->sandbox->record.tenant),
               request->sandbox->record.id, order);
    add_commands(&request->service->commands, request->sandbox->record.id, order);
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
