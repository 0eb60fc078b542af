/*
 * The host's end of the connection to one guest agent. Any number of threads may call at once.
 * The guest is hostile: every reply is bounded, every call ends by its `wait`, and a flood of
 * what was not asked for ends the connection.
 *
 * The link has a gate. While it is closed, only the freeze, the hello and the reseal get through,
 * and all other calls wait on the host. It starts closed, and OP_FREEZE closes it again, so no
 * request can lie in a guest's memory when that is captured.
 */
#pragma once

#include "base/scope.h"
#include "base/wait.h"
#include "proto/frame.h"
#include "proto/protocol.h"

/* For requests that a healthy guest answers at once. They may first wait for a capture. */
enum { ANSWER_TIMEOUT_MS = 120 * 1000 };

struct agent_conn;

struct reply {
    void *storage;
    struct reader fields;
};

void reply_clear(struct reply *reply);

/* Takes `socket`. If the connection breaks, the eventfd `alarm` is written, unless it is -1. */
struct agent_conn *agent_conn_new(int socket, int alarm, struct error *err);
struct agent_conn *agent_conn_ref(struct agent_conn *agent);
void agent_conn_unref(struct agent_conn *agent);
DEFINE_CLEANUP(struct agent_conn *, agent_conn_unref)

/* Fails all calls, now and later, with ERROR_NOT_RUNNING. */
void agent_conn_close(struct agent_conn *agent);

/* If the connection has broken or been closed, says why in `err`. */
bool agent_conn_is_down(struct agent_conn *agent, struct error *err);

/*
 * Around a capture, which may break the socket. agent_conn_resume takes a new one, or -1 to keep
 * the old. A hello must follow.
 */
void agent_conn_suspend(struct agent_conn *agent);
void agent_conn_resume(struct agent_conn *agent, int socket);

enum guest_kind {
    GUEST_RESTORED, /* a guest that was just booted or restored */
    GUEST_ADOPTED,  /* one that another daemon may have left halfway through a frame */
    GUEST_SAME,     /* the one that this link froze: its waiting calls carry on */
};

struct greeting {
    bool frozen;
    uint32_t has; /* HAS_* */
};

/* Starts a connection. */
int agent_conn_hello(struct agent_conn *agent, enum guest_kind peer, struct wait wait,
                     struct greeting *out, struct error *err);
void agent_conn_open_gate(struct agent_conn *agent);

/* The version that the last hello gave. */
uint32_t agent_conn_protocol(const struct agent_conn *agent);

/* `args` and `reply` may be NULL. A call that is given up may still take effect. */
int agent_conn_call(struct agent_conn *agent, enum op op, const struct writer *args,
                    struct wait wait, struct reply *reply, struct error *err);

/* A call whose result nobody waits for. */
void agent_conn_notify(struct agent_conn *agent, enum op op, const struct writer *args);

/* A guest may name only the kinds of error that are its own to report. */
enum error_kind agent_conn_guest_error_kind(uint32_t number);

/* Fails with ERROR_UNSUPPORTED for a version of the protocol that this ramet does not speak. */
int agent_check_protocol(int64_t version, struct error *err);
