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
    uint64_t cgroup; /* its number, or 0 once it is removed */
    struct readers readers;
    int64_t deadline_ms; /* 0 for none */
    uint32_t flags;      /* START_* */
    pid_t pid;
    uint32_t end; /* END_* */
    int status;
    bool killed;
    int64_t delivered_ms; /* when whoever started it had all of its output, or 0 */
    uint64_t cursor;      /* see OP_CURSOR */

    int failure_fd;        /* open until the program has started, or failed to */
    struct error *failure; /* why it did not start */
    struct writer listing; /* its entry in OP_LIST */
    struct writer note;    /* the reply to OP_NOTE */

    int stdin_fd;
    struct writer stdin_pending;
    bool stdin_closing;
    struct output outputs[STREAM_COUNT];
};

struct commands {
    struct command *first;
    uint64_t last_cgroup;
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
    const char *const *shown_environment; /* may be NULL, as may `tag` */
    const char *tag;
    uint32_t columns;
    uint32_t rows;
};

struct command *commands_start(struct commands *commands, const struct command_request *request,
                               struct error *err);

struct command *commands_find(const struct commands *commands, uint64_t key);

/* Ends the process and all that it started. */
void command_kill(struct command *command);

/* Writes as much pending input as the pipe takes without blocking, and closes the pipe if due. */
void command_flush_stdin(struct command *command);

/* The command must have a terminal that is still open. */
int command_resize_terminal(const struct command *command, uint32_t columns, uint32_t rows,
                            struct error *err);

/*
 * The host's side of every stream is gone: commands run on, helpers that are not lasting see their
 * pipes close, and hooks are killed.
 */
void commands_abandon(struct commands *commands);

/* For the event loop. Fill and service walk the same list, so start nothing between them. */
size_t commands_fill_poll(const struct commands *commands, struct pollfd *fds, int *timeout_ms);
void commands_service(struct commands *commands, const struct pollfd *fds, bool child_exited);
