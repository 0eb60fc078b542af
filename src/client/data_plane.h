/*
 * The client's calls on the data plane: commands and files in one sandbox. Streams are numbered as
 * in proto/protocol.h.
 */
#pragma once

#include "client/client.h"
#include "proto/protocol.h"

struct process_request {
    const json_t *argv; /* An array of strings. */
    json_t *env;        /* A map, or NULL. */
    const char *cwd;    /* NULL uses the image's default, as it does for `user`. */
    const char *user;
    int64_t timeout_ms; /* 0 for no timeout. */
    bool through_shell; /* argv is a login bash; see agent/shell.h. */
    bool with_stdin;
    bool terminal; /* Gives the command a terminal of `columns` by `rows`. */
    int columns;
    int rows;
    /* If false, the command and its descendants are killed when this client goes away. */
    bool detach;
    bool hangs_up; /* In place of that kill, the command's pipes or its terminal are closed. */
};

struct process_observer {
    void (*started)(void *data, int64_t pid); /* May be NULL. */
    int (*output)(void *data, int stream, const void *bytes, size_t size, struct error *err);
    void (*dropped)(void *data, int stream, int64_t size);
    void *data;
    /* May be NULL. Is told why the sandbox waits for room on the host, once for each wait. */
    void (*waiting)(void *data, const char *reason);
};

struct process_result {
    int64_t pid;
    bool ended;
    int exit_code; /* -1 if a signal ended the command. */
    int signal;
    bool timed_out;
    bool oom_killed;
};

/* Starts a command. Unless it is detached, passes its output to `observer` until it ends. */
int client_process_start(struct client *client, const struct target *target,
                         const struct process_request *request,
                         const struct process_observer *observer, struct process_result *result,
                         struct error *err);

enum process_attach {
    ATTACH_SO_FAR,   /* Reads the output that the command has written so far. */
    ATTACH_FOLLOW,   /* Also reads further output, until the command ends. */
    ATTACH_LOSSLESS, /* Like ATTACH_FOLLOW, but the command waits for us instead of dropping output.
                      */
};

int client_process_attach(struct client *client, const struct target *target, int64_t pid,
                          const int64_t offsets[STREAM_COUNT], enum process_attach how,
                          const struct process_observer *observer, struct process_result *result,
                          struct error *err);

/* Sends input to the command. A `size` of 0 closes the command's input. */
int client_process_input(struct client *client, const struct target *target, int64_t pid,
                         const void *bytes, size_t size, struct error *err);

int client_process_resize(struct client *client, const struct target *target, int64_t pid,
                          int columns, int rows, struct error *err);

/* Signals the command and all that it started. */
int client_process_signal(struct client *client, const struct target *target, int64_t pid,
                          int signal, struct error *err);

/* Returns [{pid, argv, cwd}]. */
json_t *client_process_list(struct client *client, const struct target *target, struct error *err);

/* Returns E2B's entry for a file, with ramet's own fields in the member "ramet". */
json_t *client_file_stat(struct client *client, const struct target *target, const char *path,
                         struct error *err);

/* Returns the entries directly inside each of `folders`, an array of at least one path. */
json_t *client_file_list(struct client *client, const struct target *target, const json_t *folders,
                         struct error *err);

/* Returns up to `most` bytes from `offset` on. `size` is the file's size from an earlier stat. */
GBytes *client_file_read(struct client *client, const struct target *target, const char *path,
                         uint64_t size, uint64_t offset, size_t most, struct error *err);

/* Writes a file, and returns {name, path}. */
json_t *client_file_write(struct client *client, const struct target *target, const char *path,
                          GBytes *content, struct error *err);
