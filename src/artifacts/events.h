/* What has happened to sandboxes and snapshots: logged, counted, and kept for followers. */
#pragma once

#include "base/json.h"
#include "base/wait.h"

enum event_type {
    EVENT_CREATED,
    EVENT_FORKED,
    EVENT_UPDATED,
    EVENT_PAUSED,
    EVENT_RESUMED,
    EVENT_ADOPTED,
    EVENT_REBOOTED,
    EVENT_ROLLED_BACK,
    EVENT_SUSPENDED,
    EVENT_CONTINUED,
    EVENT_FAILED,
    EVENT_REMOVED,
    EVENT_SNAPSHOT_CREATED,
    EVENT_SNAPSHOT_REMOVED,
    EVENT_TYPE_COUNT,
};

enum { EVENTS_KEPT = 4096 };

struct events;
struct history;

/*
 * Goes on from the events in `history`, and stores new ones there. Any thread may call every
 * function except events_new and events_free.
 */
struct events *events_new(struct history *history);
void events_free(struct events *events);

/*
 * Returns the events of one tenant, which are numbered and kept by themselves, so that they say
 * nothing of the others. Returns `events`, which has all, for the administrator.
 */
struct events *events_of(struct events *events, const char *tenant);

/* Takes ownership of `fields`, whose member "key" names the tenant. Never waits for a follower. */
void events_emit(struct events *events, enum event_type type, json_t *fields);

const char *events_type_name(enum event_type type);
uint64_t events_count(struct events *events, enum event_type type);

/* The number of the latest event. Events count from 1. */
int64_t events_latest(struct events *events);

/*
 * Returns the events after `*seen` as [{seq, id, time, type, ...}], and advances `*seen`. Events
 * that are no longer kept become one {type: "dropped", count}. Blocks until there is an event, or
 * fails as wait_fd does when `wait` ends.
 */
json_t *events_after(struct events *events, int64_t *seen, struct wait wait, struct error *err);
