/* A session attaches one guest command to this terminal: output, input, Ctrl-C and status. */
#pragma once

#include "cli/cli.h"
#include "client/data_plane.h"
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
    bool uses_entrypoint; /* `argv` waits for session_use_image_command. */
    uint64_t max_output;
    int64_t offsets[STREAM_COUNT]; /* The position in each stream at which to start reading. */

    /* With --json, output is kept instead of passed on. */
    GString *kept[STREAM_COUNT];
    bool truncated[STREAM_COUNT];
    /* Bytes that the guest dropped before or within the kept output. */
    int64_t dropped[STREAM_COUNT];

    struct process_result result;
    int interrupted_by; /* The signal that made us kill the command, or 0. */
    bool unstarted;     /* The command could not start, and `failure` says why. */
    struct error failure;
    double command_ms;
};

/*
 * session_init reads the output options. session_init_command also reads the options that describe
 * a command. Both fail on bad usage.
 */
int session_init(struct session *session, struct cli *cli, struct error *err);
int session_init_command(struct session *session, struct cli *cli, struct error *err);
void session_clear(struct session *session);

/* Where the options ask for it, takes the image's Entrypoint and Cmd from a description. */
int session_use_image_command(struct session *session, const json_t *sandbox, struct error *err);

/*
 * Both block while they pass on the command's output, and fail only if ramet itself failed. A
 * command that could not start is an ordinary result.
 */
int session_run(struct session *session, const struct target *target, struct error *err);
int session_attach(struct session *session, const struct target *target, int64_t pid,
                   enum process_attach how, struct error *err);

int session_exit_status(const struct session *session);

/*
 * Explains a failed start, a timeout or an out-of-memory kill on standard error. `sandbox` is the
 * sandbox's description.
 */
void session_explain(const struct session *session, const json_t *sandbox);

json_t *session_json(const struct session *session);
