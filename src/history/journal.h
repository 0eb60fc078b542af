/*
 * Writes one sandbox's history. Any thread may call, and no call waits for the disk. Each does
 * nothing before journal_open and after journal_close. commands.h has the calls for commands.
 *
 * A *mark* is a point of a history from which another can continue: {sandbox, key, step, time,
 * running}. `running` has the steps of the commands that ran at that point.
 */
#pragma once

#include "history/history.h"
#include "net/record.h"

/* Only the modules of src/history use the members. */
struct journal {
    GMutex lock;
    struct history *history; /* NULL unless it is open */
    json_t *summary;
    bool summary_is_due; /* it is written with the next step */
    int64_t last_step;
    int64_t lost_steps; /* since the last one that the queue took */

    struct record *egress;
    int64_t egress_step;
    int64_t egress_due_ms;

    /* Sets of secrets.h. */
    json_t *variables;   /* the sandbox's own, and its tokens */
    json_t *recent;      /* the variables of its latest commands */
    json_t *credentials; /* those that have been issued to it or its ancestors */
    bool lacks_credentials;

    GPtrArray *running;       /* of commands.c's own struct */
    uint32_t early_input_pid; /* it has had input, perhaps before its start was noted */
};

/* Borrows `egress`. */
struct journal *journal_new(struct record *egress);
void journal_free(struct journal *journal);

/* The next step comes after `last_step`. Takes `summary`, and hides the values of `variables`. */
void journal_open(struct journal *journal, struct history *history, json_t *summary,
                  int64_t last_step, const json_t *variables);
void journal_close(struct journal *journal);

/* Sets members of the summary. Takes `fields`. */
void journal_describe(struct journal *journal, json_t *fields);

/* Adds a snapshot, as {name, manifest, step, memory, created_at}, to the summary. Takes it. */
void journal_list_snapshot(struct journal *journal, json_t *snapshot);

/*
 * Adds a step and returns its number, or 0. Takes `fields`, adds the time, and hides the secrets in
 * the members that hold a guest's or a client's text.
 */
int64_t journal_note(struct journal *journal, enum history_kind kind, json_t *fields);

/* Replaces a step. `fields` must have the time. Otherwise as journal_note. */
void journal_amend(struct journal *journal, int64_t step, enum history_kind kind, json_t *fields);

/*
 * Notes the egress since the last call. That joins the last step if it is egress too, so a guest
 * cannot add steps. Each other step calls this first.
 */
void journal_note_egress(struct journal *journal);

/* Whether there is egress to note, and the last was noted a while ago. Never waits. */
bool journal_has_egress(struct journal *journal);

void journal_hide_token(struct journal *journal, const char *token);
void journal_hide_variables(struct journal *journal, const json_t *variables);
void journal_hide_credential(struct journal *journal, const char *name, const void *value,
                             size_t size);

/* While the guest has credentials that this daemon does not know, no output is kept. */
void journal_lack_credentials(struct journal *journal, bool lacks);

/* Gives a fork's child the secrets that its guest has copied. */
void journal_inherit_secrets(struct journal *child, struct journal *parent);

/* For commands.c, which holds `lock` and has checked `history`. They hide nothing. */
int64_t journal_append(struct journal *journal, enum history_kind kind, json_t *body);
bool journal_put(struct journal *journal, int64_t step, enum history_kind kind, const json_t *body);

/* Likewise: as secrets_hide, with the journal's sets and `more`, which may be NULL. */
json_t *journal_hide(const struct journal *journal, const json_t *more, const char *text,
                     size_t size, size_t start, size_t end);

/* Likewise: hides and shortens the members of a step or a summary, as journal_note does. */
void journal_hide_members(const struct journal *journal, const json_t *more, json_t *fields);
