/* Commands in a sandbox. Streams are numbered as in proto/protocol.h. */
#pragma once

#include "client/client.h"
#include "proto/protocol.h"

struct process_request {
    const json_t *argv; /* an array of strings */
    json_t *env;        /* a map, or NULL */
    const char *cwd;    /* NULL takes the image's, as does `user` */
    const char *user;
    int64_t timeout_ms; /* 0 for none */
    bool through_shell; /* argv[0] is bash, and sh will do where there is none */
    bool with_stdin;
    bool terminal; /* of this size: */
    int columns;
    int rows;
    bool detach; /* otherwise the command's tree is killed if this client goes away */
};

struct process_observer {
    void (*started)(void *data, int64_t pid); /* may be NULL */
    int (*output)(void *data, int stream, const void *bytes, size_t size, struct error *err);
    void (*dropped)(void *data, int stream, int64_t size);
    void *data;
};

struct process_result {
    int64_t pid;
    bool ended;
    int exit_code; /* -1 if a signal ended it */
    int signal;
    bool timed_out;
    bool oom_killed;
};

int processes_start(struct client *client, const struct target *target,
                    const struct process_request *request, const struct process_observer *observer,
                    struct process_result *result, struct error *err);

enum process_attach {
    ATTACH_SO_FAR, /* what it has written until now */
    ATTACH_FOLLOW, /* that, and the rest until it ends */
    ATTACH_HOLD,   /* likewise, and the command waits for us instead of dropping output */
};

int processes_attach(struct client *client, const struct target *target, int64_t pid,
                     const int64_t offsets[STREAM_COUNT], enum process_attach how,
                     const struct process_observer *observer, struct process_result *result,
                     struct error *err);

/* No bytes closes the command's input. */
int processes_input(struct client *client, const struct target *target, int64_t pid,
                    const void *bytes, size_t size, struct error *err);

int processes_resize(struct client *client, const struct target *target, int64_t pid, int columns,
                     int rows, struct error *err);

/* Signals the command and all that it started. */
int processes_signal(struct client *client, const struct target *target, int64_t pid, int signal,
                     struct error *err);

/* [{pid, argv, cwd}] */
json_t *processes_list(struct client *client, const struct target *target, struct error *err);
