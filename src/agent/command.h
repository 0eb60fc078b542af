/* Commands in a guest, from the host's side. Every call blocks. */
#pragma once

#include "agent/agent_conn.h"
#include "base/json.h"

struct terminal_size {
    uint32_t columns;
    uint32_t rows;
};

struct command_spec {
    const char *const *argv;
    const char *const *environment; /* NAME=VALUE; later ones win. May be NULL. */
    const char *user;               /* NULL for root */
    const char *cwd;                /* NULL for / */
    uint32_t flags;                 /* START_* */
    int64_t timeout_ms;             /* 0 for none */
    bool detached;                  /* nobody will read its output as it comes */
    struct terminal_size size;      /* with START_TERMINAL */
    const char *tag;                /* a name for it; may be NULL */
    size_t shown_variables;         /* how many of the last in `environment` command_list shows */
};

/* One reader's place in one command's output. Start it zeroed. */
struct command {
    struct agent_conn *agent;
    uint32_t pid;
    uint64_t holder; /* if set, the command waits for this reader instead of dropping output */
    uint64_t offsets[STREAM_COUNT];
    uint32_t most_bytes; /* of a stream in one read; 0 for as much as fits */
    int64_t deadline_ms;
    uint64_t late_bytes;
    bool started_here;
    bool kill_if_abandoned;
    bool terminal; /* known once it has been started here, or read */
    bool ended;
};

struct command_output {
    struct reply reply;
    struct command_chunk {
        const uint8_t *data;
        size_t size;
        uint64_t dropped; /* bytes before these that the log no longer had */
        uint64_t total;   /* what the command has written so far */
    } chunks[STREAM_COUNT];
    uint32_t end; /* END_*, once all output has been read */
    int status;   /* as from waitpid */
};

int command_start(struct agent_conn *agent, const struct command_spec *spec, struct command *out,
                  struct error *err);

/* Checks nothing: the first read does. An offset may be OFFSET_NOW. */
void command_attach(struct agent_conn *agent, uint32_t pid, const uint64_t offsets[STREAM_COUNT],
                    bool hold, struct command *out);

/* Lets go of the command, and ends it if `kill_if_abandoned` is set and its end was not read. */
void command_clear(struct command *command);

/* `flags` are READ_*. After ERROR_TIMEOUT it may be called again. */
int command_read(struct command *command, uint32_t flags, struct wait wait,
                 struct command_output *out, struct error *err);
void command_output_clear(struct command_output *output);

/* True once the guest should long since have ended the command for its time limit. */
bool command_overdue(const struct command *command);

/* Reads to the end, keeping the first 64 KiB of each stream. Returns the wait status. */
int command_collect(struct command *command, struct wait wait, GString *out, GString *errors,
                    struct error *err);

/* Turns a helper's wait status and error output into our own result. */
int command_helper_result(int status, const GString *errors, struct error *err);

int command_write(struct agent_conn *agent, uint32_t pid, const void *data, size_t size,
                  int hangup_fd, struct error *err);
int command_close_stdin(struct agent_conn *agent, uint32_t pid, struct error *err);
int command_signal(struct agent_conn *agent, uint32_t pid, int signal, bool tree,
                   struct error *err);

int command_resize(struct agent_conn *agent, uint32_t pid, struct terminal_size size,
                   struct error *err);

/* Moves a lasting helper's cursor up to `*offset`, and tells where it is then. */
int command_cursor(struct agent_conn *agent, uint32_t pid, uint64_t *offset, struct error *err);

/* [{pid, cwd, argv, env, tag}] for the commands that are running. */
json_t *command_list(struct agent_conn *agent, struct error *err);
