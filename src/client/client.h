/*
 * A client of the daemon's API, which starts the daemon on first use. Calls block until the reply
 * has ended. One thread at a time may use a client, and client_clone makes one for another thread.
 */
#pragma once

#include "base/json.h"

struct client;

/*
 * Returns a client for the daemon that RAMET_URL names, or else for the daemon in RAMET_HOME. If
 * the daemon in RAMET_HOME is not running, `autostart` starts it. Without `autostart`, the call
 * then fails with ERROR_NOT_RUNNING.
 */
struct client *client_new(bool autostart, struct error *err);
/* Returns a client with a connection of its own. The clone must not outlive `client`. */
struct client *client_clone(const struct client *client);
void client_free(struct client *client);
DEFINE_CLEANUP(struct client *, client_free)

/*
 * Has `goes_on` polled at least once a second during each call. If it returns false, the call fails
 * with ERROR_CANCELLED. NULL turns the polling off.
 */
void client_supervise(struct client *client, bool (*goes_on)(void *data), void *data);

/* Whether the client talks to the daemon in RAMET_HOME, which is a process of this host. */
bool client_is_local(const struct client *client);

/* Identifies a sandbox to the data plane. */
struct target {
    char *id;
    char *token;
};

void target_clear(struct target *target);

struct call {
    const char *method;
    const char *path;
    const json_t *body;          /* May be NULL. */
    bool enveloped;              /* The body opens a streaming Connect call. */
    int upload;                  /* If above 0, a descriptor that supplies the body. */
    const struct target *target; /* NULL for a call on the control plane. */
    const char *const *headers;  /* Extra headers as names and values in turn, or NULL. */

    /* If set, receives the body of a successful reply as it arrives. A failure ends the call. */
    int (*receive)(void *data, const void *bytes, size_t size, struct error *err);
    /* If set, is called periodically with the bytes transferred so far. */
    void (*tick)(void *data, uint64_t bytes);
    void *data;

    char **next_token; /* If set, receives a copy of the header X-Next-Token. */
};

/* Makes one call. `reply`, unless it is NULL, gets the JSON body, or NULL if there is no body. */
int client_call(struct client *client, const struct call *call, json_t **reply, struct error *err);

/* Sends DELETE to the path made of `prefix` and the encoded `name`. */
int client_delete(struct client *client, const char *prefix, const char *name, struct error *err);

/* Makes a call whose reply has a JSON object on each line, and passes each object to `take`. */
int client_lines(struct client *client, struct call call,
                 int (*take)(void *data, json_t *line, struct error *err), void *data,
                 struct error *err);

/*
 * Both calls run a job that reports progress line by line, and return the job's result. client_job
 * POSTs `body`, and takes ownership of it.
 */
json_t *client_job(struct client *client, const char *path, json_t *body,
                   void (*progress)(void *data, const char *line), void *data, struct error *err);
json_t *client_job_call(struct client *client, struct call call,
                        void (*progress)(void *data, const char *line), void *data,
                        struct error *err);

/* Joins `prefix`, the percent-encoded `text` and `suffix`. Free with g_free. */
char *client_path(const char *prefix, const char *text, const char *suffix);
