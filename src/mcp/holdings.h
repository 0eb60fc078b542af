/*
 * The sandboxes and snapshots that one server has made, which are all that its model can name. Any
 * thread may call.
 */
#pragma once

#include "mcp/settings.h"
#include "mcp/workspace/baseline.h"

/* A connection that sandboxes are bound to: however this process ends, the daemon removes them. */
struct anchor {
    struct client *client;
};

/* Takes `client`. */
struct anchor *anchor_new(struct client *client);
void anchor_unref(struct anchor *anchor);
DEFINE_CLEANUP(struct anchor *, anchor_unref)

/* Never changed. A sandbox whose baseline moves on gets a new one. */
struct holding {
    struct target target;
    struct anchor *anchor;
    struct baseline *baseline; /* NULL without a workspace */
};

struct holding *holding_new(const struct target *target, struct anchor *anchor,
                            struct baseline *baseline);
void holding_unref(struct holding *holding);
DEFINE_CLEANUP(struct holding *, holding_unref)

struct holdings {
    const struct mcp_settings *settings;
    struct project *project; /* NULL without a workspace */
    char *mark;              /* begins the stored names of its snapshots */

    GMutex lock;
    GHashTable *sandboxes;
    int64_t reserved;
    GPtrArray *checkpoints;
};

int holdings_init(struct holdings *holdings, const struct mcp_settings *settings,
                  struct error *err);

/* Removes them all from the daemon too. No call may be under way. */
void holdings_clear(struct holdings *holdings);

/* Room for sandboxes that are being made. Give back all of it afterwards, with a negative count. */
int holdings_reserve(struct holdings *holdings, int64_t count, struct error *err);

/* Adds it, or with `replace` puts it in the place of one that is still there. Takes `holding`. */
void holdings_put(struct holdings *holdings, struct holding *holding, bool replace);
struct holding *holdings_find(struct holdings *holdings, const char *id, struct error *err);
void holdings_forget(struct holdings *holdings, const char *id);

/* Their descriptions, oldest first. Forgets those that the daemon no longer has. */
json_t *holdings_describe(struct holdings *holdings, struct client *client, struct error *err);

/* The name under which the daemon keeps one of the model's snapshots. Free with g_free. */
char *holdings_stored_name(const struct holdings *holdings, const char *name);

/* Stores a snapshot, and returns {name, sandbox_id, created_at}. */
json_t *holdings_checkpoint(struct holdings *holdings, struct client *client,
                            const struct holding *holding, const char *name, struct error *err);
json_t *holdings_list_checkpoints(struct holdings *holdings);

/* `*baseline` gets a new reference, or NULL. */
int holdings_find_checkpoint(struct holdings *holdings, const char *name,
                             struct baseline **baseline, struct error *err);
