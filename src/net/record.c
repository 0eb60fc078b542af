#include "net/record.h"

#include "base/lock.h"
#include "base/text.h"
#include "base/wait.h"

#include <arpa/inet.h>
#include <stdatomic.h>

enum { ATTEMPT_COUNT = ATTEMPT_FAILED + 1, TEXT_MAX_BYTES = 300 };

static const char *const outcome_names[ATTEMPT_COUNT] = { "allowed", "denied", "failed" };

struct counts {
    int64_t attempts;
    int64_t sent;
    int64_t received;
};

struct record_entry {
    json_t *what;
    int64_t count;
    int64_t last_ms;
    atomic_llong sent;
    atomic_llong received;
    struct counts taken; /* as record_take_news last saw them */
    struct counts base;  /* from which the news is counted */
};

struct record {
    GMutex lock;
    GPtrArray *entries;
    int listed[2]; /* The number of entries for allowed attempts, and for the others. */
    int64_t totals[ATTEMPT_COUNT];
    struct record_entry unlisted;
};

static void entry_free(void *data)
{
    struct record_entry *entry = data;

    json_decref(entry->what);
    g_free(entry);
}

struct record *record_new(void)
{
    struct record *record = g_new0(struct record, 1);

    g_mutex_init(&record->lock);
    record->entries = g_ptr_array_new_with_free_func(entry_free);
    return record;
}

void record_free(struct record *record)
{
    g_ptr_array_unref(record->entries);
    g_mutex_clear(&record->lock);
    g_free(record);
}

static json_t *short_text(const char *text)
{
    g_autofree char *printable =
        text && *text ? text_printable(text, (gssize)MIN(strlen(text), TEXT_MAX_BYTES)) : NULL;

    return json_text(printable);
}

static struct record_entry *find(struct record *record, json_t *what, int *listed)
{
    for (guint i = 0; i < record->entries->len; i++) {
        struct record_entry *entry = record->entries->pdata[i];

        if (json_equal(entry->what, what))
            return entry;
    }
    if (*listed == RECORD_MAX_ENTRIES)
        return &record->unlisted;

    struct record_entry *entry = g_new0(struct record_entry, 1);
    entry->what = json_incref(what);
    g_ptr_array_add(record->entries, entry);
    (*listed)++;
    return entry;
}

struct record_entry *record_add(struct record *record, enum attempt_outcome outcome,
                                const struct attempt *attempt, const char *reason)
{
    char address[INET_ADDRSTRLEN] = "";

    if (attempt->to.address || attempt->to.port)
        inet_ntop(AF_INET, &(uint32_t){ htonl(attempt->to.address) }, address, sizeof(address));
    AUTO_JSON *what = json_pack("{s:o, s:o, s:o, s:s, s:s, s:o}", "name", short_text(attempt->name),
                                "address", short_text(address), "port",
                                attempt->to.port ? json_integer(attempt->to.port) : json_null(),
                                "protocol", attempt->protocol, "outcome", outcome_names[outcome],
                                "reason", short_text(reason));

    LOCKED(&record->lock);
    struct record_entry *entry = find(record, what, &record->listed[outcome != ATTEMPT_ALLOWED]);
    entry->count++;
    entry->last_ms = clock_wall_ms();
    record->totals[outcome]++;
    return entry;
}

void record_bytes(struct record_entry *entry, size_t sent, size_t received)
{
    entry->sent += (long long)sent;
    entry->received += (long long)received;
}

json_t *record_describe(struct record *record)
{
    LOCKED(&record->lock);
    json_t *entries = json_array();
    json_int_t sent = record->unlisted.sent;
    json_int_t received = record->unlisted.received;

    for (guint i = 0; i < record->entries->len; i++) {
        const struct record_entry *entry = record->entries->pdata[i];
        g_autofree char *last = text_timestamp(entry->last_ms);
        json_t *described = json_copy(entry->what);

        json_object_update_new(described,
                               json_pack("{s:I, s:I, s:I, s:s}", "count", (json_int_t)entry->count,
                                         "sent_bytes", (json_int_t)entry->sent, "received_bytes",
                                         (json_int_t)entry->received, "last_at", last));
        sent += json_get_int(described, "sent_bytes");
        received += json_get_int(described, "received_bytes");
        json_array_append_new(entries, described);
    }

    json_t *result = json_pack("{s:o, s:I, s:I, s:I}", "entries", entries, "unlisted",
                               (json_int_t)record->unlisted.count, "sent_bytes", sent,
                               "received_bytes", received);
    for (int i = 0; i < ATTEMPT_COUNT; i++)
        json_object_set_new(result, outcome_names[i], json_integer(record->totals[i]));
    return result;
}

static struct counts counts_of(const struct record_entry *entry)
{
    return (struct counts){ entry->count, entry->sent, entry->received };
}

static bool differ(struct counts a, struct counts b)
{
    return a.attempts != b.attempts || a.sent != b.sent || a.received != b.received;
}

bool record_has_news(struct record *record)
{
    LOCKED(&record->lock);

    for (guint i = 0; i < record->entries->len; i++) {
        const struct record_entry *entry = record->entries->pdata[i];

        if (differ(counts_of(entry), entry->taken))
            return true;
    }
    return record->unlisted.count != record->unlisted.taken.attempts;
}

static struct counts take_news(struct record_entry *entry, bool with_last)
{
    if (!with_last)
        entry->base = entry->taken;
    entry->taken = counts_of(entry);
    return (struct counts){ entry->taken.attempts - entry->base.attempts,
                            entry->taken.sent - entry->base.sent,
                            entry->taken.received - entry->base.received };
}

json_t *record_take_news(struct record *record, bool with_last, size_t most)
{
    LOCKED(&record->lock);
    json_t *entries = json_array();
    int64_t unlisted = take_news(&record->unlisted, with_last).attempts;

    for (guint i = 0; i < record->entries->len; i++) {
        struct record_entry *entry = record->entries->pdata[i];
        const struct counts news = take_news(entry, with_last);

        if (json_array_size(entries) == most) {
            unlisted += news.attempts;
        } else if (differ(news, (struct counts){ 0 })) {
            json_t *described =
                json_pack("{s:I, s:I, s:I}", "count", (json_int_t)news.attempts, "sent_bytes",
                          (json_int_t)news.sent, "received_bytes", (json_int_t)news.received);

            json_object_update(described, entry->what);
            json_array_append_new(entries, described);
        }
    }
    return json_pack("{s:o, s:I}", "entries", entries, "unlisted", (json_int_t)unlisted);
}
