/*
 * The commands in a sandbox's history. A command is one step, which is written at its start and
 * again at its end. The end comes from the client that follows it, or else from commands_poll.
 */
#pragma once

#include "agent/command.h"
#include "history/journal.h"

/* The end of one command's output so far. Start it zeroed. */
struct tails {
    struct tail {
        GByteArray *data;
        uint64_t total;
    } streams[STREAM_COUNT];
};

void tails_add(struct tails *tails, const struct command *command,
               const struct command_output *output);
void tails_clear(struct tails *tails);

/*
 * These note a command that has started, or could not. `variables` are its own, and may be NULL.
 * The first returns the step, for commands_note_end or commands_unfollow. `asked_ms` is when the
 * guest was asked, by the wall clock.
 */
int64_t commands_note_start(struct journal *journal, const struct command_spec *spec,
                            const json_t *variables, uint32_t pid, int64_t asked_ms);
void commands_note_failure(struct journal *journal, const struct command_spec *spec,
                           const json_t *variables, const struct error *why);

/* Call this before the input is sent. Any output may repeat it, so none of that is kept. */
void commands_note_input(struct journal *journal, uint32_t pid);

void commands_note_end(struct journal *journal, int64_t step, const struct tails *tails,
                       const struct command_output *last);

/* Leaves a command to commands_poll, unless its end has been noted. */
void commands_unfollow(struct journal *journal, int64_t step);

/* Has an unfollowed command polled soon, since a reader has seen it end. */
void commands_hurry(struct journal *journal, uint32_t pid);

/* Whether it is time to ask after a command that nobody follows. Never waits. */
bool commands_are_due(struct journal *journal);

/* Asks the guest after the unfollowed commands: those that are due, or `all`. Blocks. */
void commands_poll(struct journal *journal, struct agent_conn *agent, bool all, struct wait wait);

/* Notes that all commands have ended with their guest. `why` is a whole clause. */
void commands_interrupt(struct journal *journal, const char *why);

/* As journal_note, but returns a mark at the new step, or NULL. */
json_t *commands_mark(struct journal *journal, enum history_kind kind, json_t *fields);

/* Adds a step for each command that runs on in a guest that was restored from `mark`. */
void commands_continue(struct journal *journal, const json_t *mark);

/* Takes up a stored step of a command that an earlier daemon, or another node, left running. */
void commands_adopt(struct journal *journal, int64_t step, json_t *body);

/* Removes from a command's step all that tells of its end. */
void commands_strip_end(json_t *body);
