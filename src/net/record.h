/* A bounded record of what one sandbox has reached and been denied. Any thread may call. */
#pragma once

#include "base/json.h"
#include "net/stack/wire.h"

/* The limit applies to allowed attempts, and separately to all other attempts. */
enum { RECORD_MAX_ENTRIES = 256 };

enum attempt_outcome { ATTEMPT_ALLOWED, ATTEMPT_DENIED, ATTEMPT_FAILED };

struct attempt {
    const char *protocol; /* A string constant. */
    const char *name;     /* May be empty. */
    struct endpoint to;   /* May be zero. */
};

struct record;
struct record_entry;

struct record *record_new(void);
void record_free(struct record *record);

/* Counts an attempt. `reason` may be NULL. The returned entry lives as long as the record. */
struct record_entry *record_add(struct record *record, enum attempt_outcome outcome,
                                const struct attempt *attempt, const char *reason);
void record_bytes(struct record_entry *entry, size_t sent, size_t received);

/* Returns a new {entries, allowed, denied, failed, unlisted, sent_bytes, received_bytes}. */
json_t *record_describe(struct record *record);

/* Whether anything has been counted since the last record_take_news. */
bool record_has_news(struct record *record);

/*
 * Returns that as {entries, unlisted}, with up to `most` entries. `with_last` includes what the
 * last call returned.
 */
json_t *record_take_news(struct record *record, bool with_last, size_t most);
