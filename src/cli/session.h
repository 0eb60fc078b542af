/* One guest command attached to this terminal: its output, its input, Ctrl-C, and its status. */
#pragma once

#include "cli/cli.h"
#include "client/processes.h"
#include "proto/protocol.h"

enum { EXIT_TIMED_OUT = 124, EXIT_RAMET_FAILED = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

extern const struct option_spec session_options[];
extern const struct option_spec session_output_options[];
extern const struct option_spec session_attach_options[];
extern const struct option_spec session_env_options[];

struct session {
    struct cli *cli;
    struct process_request request;
    json_t *argv;
    uint64_t max_output;
    int64_t offsets[STREAM_COUNT]; /* where to begin */

    /* With --json, output is kept instead of passed on. */
    GString *kept[STREAM_COUNT];
    bool truncated[STREAM_COUNT];
    int64_t dropped[STREAM_COUNT]; /* by the guest, before or among what is kept */

    struct process_result result;
    int interrupted_by; /* the signal that made us kill it, or 0 */
    bool unstarted;     /* `failure` says why */
    struct error failure;
    double command_ms;
};

/* Reads the options for output alone, or also those that describe a command. Bad usage fails. */
int session_init(struct session *session, struct cli *cli, struct error *err);
int session_init_command(struct session *session, struct cli *cli, struct error *err);
void session_clear(struct session *session);

/* These fail only if ramet did. A command that could not start is a result like any other. */
int session_run(struct session *session, const struct target *target, struct error *err);
int session_attach(struct session *session, const struct target *target, int64_t pid,
                   enum process_attach how, struct error *err);

int session_exit_status(const struct session *session);

/* Says on standard error what the status alone does not. `sandbox` is its description. */
void session_explain(const struct session *session, const json_t *sandbox);

json_t *session_json(const struct session *session);
