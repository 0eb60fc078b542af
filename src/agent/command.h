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
    const char *const *environment; /* NAME=VALUE, of which later entries win; may be NULL */
    const char *user;               /* NULL for root */
    const char *cwd;                /* NULL for / */
    uint32_t flags;                 /* START_* */
    int64_t timeout_ms;             /* 0 for none */
    bool detached;                  /* nobody will read the output as it comes */
    struct terminal_size size;      /* with START_TERMINAL */
    const char *tag;                /* a name for the command; may be NULL */
    size_t shown_variables;         /* command_list shows this many of the last variables */
};

/* One reader's position in one command's output. Zero the struct before use. */
struct command {
    struct agent_conn *agent;
    uint32_t pid;
    /* This reader's id; if not 0, the command waits for the reader instead of dropping output. */
    uint64_t reader_id;
    uint64_t offsets[STREAM_COUNT];
    uint32_t most_bytes; /* per stream in one read; 0 for as much as fits */
    int64_t deadline_ms;
    uint64_t late_bytes;
    bool started_here;
    bool kill_if_abandoned;
    bool hang_up_if_abandoned; /* see RELEASE_HANG_UP */
    bool terminal;             /* valid after command_start or the first read */
    bool in_background;        /* see agent_conn_call_in_background */
    bool ended;
};

struct command_output {
    struct reply reply;
    struct command_chunk {
        const uint8_t *data;
        size_t size;
        uint64_t dropped; /* bytes before `data` that the guest no longer had */
        uint64_t total;   /* what the command has written so far */
    } chunks[STREAM_COUNT];
    uint32_t end; /* END_*, once all output has been read */
    int status;   /* as from waitpid */
};

int command_start(struct agent_conn *agent, const struct command_spec *spec, struct command *out,
                  struct error *err);

/*
 * Makes a reader for an existing command. Nothing is checked until the first read. An offset may be
 * OFFSET_NOW. With `lossless`, the command waits for this reader instead of dropping output.
 */
void command_attach(struct agent_conn *agent, uint32_t pid, const uint64_t offsets[STREAM_COUNT],
                    bool lossless, struct command *out);

/* Releases the reader. With `kill_if_abandoned`, kills a command whose end was not read. */
void command_clear(struct command *command);

/* Reads the next output. `flags` are READ_*. May be called again after ERROR_TIMEOUT. */
int command_read(struct command *command, uint32_t flags, struct wait wait,
                 struct command_output *out, struct error *err);
void command_output_clear(struct command_output *output);

/* True once the guest should long since have ended the command for passing its time limit. */
bool command_overdue(const struct command *command);

/* Reads to the end, keeping the first 64 KiB of each stream. Returns the wait status. */
int command_collect(struct command *command, struct wait wait, GString *out, GString *errors,
                    struct error *err);

/* Converts the wait status and stderr of one of the agent's helpers into 0, or -1 and `err`. */
int command_helper_result(int status, const GString *errors, struct error *err);

/* As with a pipe, a write waits for as long as the command does not read. */
int command_write_within(struct agent_conn *agent, uint32_t pid, const void *data, size_t size,
                         struct wait wait, struct error *err);
int command_write(struct agent_conn *agent, uint32_t pid, const void *data, size_t size,
                  int hangup_fd, struct error *err);
int command_close_stdin(struct agent_conn *agent, uint32_t pid, struct error *err);
int command_signal(struct agent_conn *agent, uint32_t pid, int signal, bool tree,
                   struct error *err);

int command_resize(struct agent_conn *agent, uint32_t pid, struct terminal_size size,
                   struct error *err);

/*
 * Advances the cursor that the agent keeps for a START_LASTING helper to `*offset`, and stores the
 * cursor's position there. The cursor never moves back.
 */
int command_cursor(struct agent_conn *agent, uint32_t pid, uint64_t *offset, struct error *err);

/* Returns the variables that command_list shows, or NULL if the command has ended. */
json_t *command_variables(struct agent_conn *agent, uint32_t pid, struct wait wait,
                          struct error *err);

/* Returns [{pid, cwd, argv, env, tag}] for the commands that are running. */
json_t *command_list(struct agent_conn *agent, struct error *err);
