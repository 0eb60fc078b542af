/* The commands that the host started, running or lately finished, and their life cycle. */
#pragma once

#include "guest/agent/output.h"

#include <poll.h>

enum {
    COMMANDS_MAX_LIVE = 1024,
    COMMAND_POLL_FDS = 4,
};

struct command {
    struct command *next; /* newest first */
    uint64_t key;
    uint64_t cgroup; /* the number of the command's cgroup, or 0 once that is removed */
    struct readers readers;
    int64_t deadline_ms; /* 0 for none */
    uint32_t flags;      /* START_* */
    pid_t pid;
    pid_t inner_pid; /* as the workload and the host know it; see init.h */
    uint32_t end;    /* END_* */
    int status;
    bool killed;
    int64_t delivered_ms; /* when the starter of the command had received all output, or 0 */
    uint64_t cursor;      /* see OP_CURSOR */

    int failure_fd;        /* open until the program has started, or failed to */
    struct error *failure; /* why the program did not start, or NULL */
    struct writer listing; /* the command's entry in the reply to OP_LIST */
    struct writer note;    /* the reply to OP_NOTE */

    int stdin_fd;
    struct writer stdin_pending;
    bool stdin_closing;
    struct output outputs[STREAM_COUNT];
};

struct commands {
    struct command *first;
    uint64_t last_cgroup;
    uint64_t last_cgroup_beside;
    bool has_exits; /* a process has ended since the last commands_tidy */
};

struct command_request {
    uint64_t key;
    uint32_t flags;
    bool beside_workload;
    uint64_t timeout_ms;
    uint64_t reader_key;
    const char *user;
    const char *cwd;
    const char *const *argv;
    const char *const *environment;
    const char *const *shown_environment; /* for OP_NOTE; this and `tag` may be NULL */
    const char *tag;
    uint32_t columns;
    uint32_t rows;
};

/*
 * Starts a command without waiting for its exec. Returns the command, which `commands` owns, or
 * NULL. A failed exec shows later, in the command's `failure`.
 */
struct command *commands_start(struct commands *commands, const struct command_request *request,
                               struct error *err);

/* Returns the command that was started with `key`, or NULL. */
struct command *commands_find(const struct commands *commands, uint64_t key);

/* Kills the command's process and all that it started, without waiting. */
void command_kill(struct command *command);

/* The command then reads the end of its input, and its writes fail. A terminal hangs up. */
void command_close_streams(struct command *command);

/* Writes as much pending input as the pipe takes without blocking, and closes the pipe if due. */
void command_flush_stdin(struct command *command);

/* The command must have a terminal that is still open. */
int command_resize_terminal(const struct command *command, uint32_t columns, uint32_t rows,
                            struct error *err);

/*
 * Call when the host has lost all of its streams. Commands run on without readers, helpers without
 * START_LASTING see their pipes close, and hooks are killed.
 */
void commands_abandon(struct commands *commands);

/*
 * The event loop calls these before and after its poll. They walk the same list, so no command may
 * start between them. commands_fill_poll returns how many `fds` it used, and may shorten the
 * timeout.
 */
size_t commands_fill_poll(const struct commands *commands, struct pollfd *fds, int *timeout_ms);
void commands_service(struct commands *commands, const struct pollfd *fds, bool child_exited);

/*
 * Removes the cgroups of commands that have ended, and returns whether there were any. This is
 * slow, so call it after the replies have been sent.
 */
bool commands_tidy(struct commands *commands);

/* Creates the next command's cgroup now, so that the copies of a capture need not each do it. */
void commands_prepare_next(const struct commands *commands);
