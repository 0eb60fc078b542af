/* The API's client. One thread at a time may use one; client_clone gives another its own. */
#pragma once

#include "base/json.h"

struct client;

/*
 * Reaches the daemon that RAMET_URL names, or else the one in RAMET_HOME. With `autostart` that
 * one is started if need be; without, its absence is ERROR_NOT_RUNNING.
 */
struct client *client_new(bool autostart, struct error *err);
struct client *client_clone(const struct client *client);
void client_free(struct client *client);
DEFINE_CLEANUP(struct client *, client_free)

/* `goes_on` is asked at least each second of a call, which it ends with ERROR_CANCELLED. May be
 * NULL. */
void client_supervise(struct client *client, bool (*goes_on)(void *data), void *data);

/* True if the daemon is the one in RAMET_HOME, and so a process of this host. */
bool client_is_local(const struct client *client);

/* How the data plane is told which sandbox is meant. */
struct target {
    char *id;
    char *token;
};

void target_clear(struct target *target);

struct call {
    const char *method;
    const char *path;
    const json_t *body;          /* may be NULL */
    bool enveloped;              /* the body opens a streaming Connect call */
    int upload;                  /* if above 0, a descriptor that supplies the body */
    const struct target *target; /* NULL on the control plane */
    const char *const *headers;  /* more of them; may be NULL */

    /* If set, gets the body of a successful reply as it comes. Failing ends the call. */
    int (*receive)(void *data, const void *bytes, size_t size, struct error *err);
    /* If set, is called now and then with the bytes moved so far. */
    void (*tick)(void *data, uint64_t bytes);
    void *data;

    char **next_token; /* if set, gets the header X-Next-Token */
};

/* `reply` may be NULL. It gets the JSON body, or NULL if there is none. */
int client_call(struct client *client, const struct call *call, json_t **reply, struct error *err);

/* Deletes what `prefix` and then `name` lead to. */
int client_delete(struct client *client, const char *prefix, const char *name, struct error *err);

/* For a reply with a JSON object on each line. */
int client_lines(struct client *client, struct call call,
                 int (*take)(void *data, json_t *line, struct error *err), void *data,
                 struct error *err);

/* For work that reports progress line by line. Takes `body`, and returns the result. */
json_t *client_job(struct client *client, const char *path, json_t *body,
                   void (*progress)(void *data, const char *line), void *data, struct error *err);
json_t *client_job_call(struct client *client, struct call call,
                        void (*progress)(void *data, const char *line), void *data,
                        struct error *err);

/* Sets `err` from an error as the daemon sends it. Returns -1. */
int client_error(const json_t *failure, struct error *err);

/* `prefix`, then `text` encoded as one path segment or query value, then `suffix`. */
char *client_path(const char *prefix, const char *text, const char *suffix);
