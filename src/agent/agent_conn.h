/*
 * The host's end of the connection to one guest agent. Any number of threads may call at once. The
 * guest is hostile: every reply is bounded, every call ends by its `wait`, and a flood of
 * unrequested data ends the connection.
 *
 * The connection has a gate. While the gate is closed, only the freeze, the hello and the reseal
 * get through, and all other calls wait on the host. The gate starts closed and OP_FREEZE closes it
 * again, so no request can lie in a guest's memory during a capture.
 */
#pragma once

#include "base/scope.h"
#include "base/wait.h"
#include "proto/frame.h"
#include "proto/protocol.h"

/* The limit for requests that a healthy guest answers at once. It allows for a capture first. */
enum { ANSWER_TIMEOUT_MS = 120 * 1000 };

struct agent_conn;

struct reply {
    void *storage;
    struct reader fields;
    int64_t arrived_us; /* on the monotonic clock */
};

void reply_clear(struct reply *reply);

/* Takes ownership of `socket`. If the connection breaks, signals the eventfd `alarm`, unless -1. */
struct agent_conn *agent_conn_new(int socket, int alarm, struct error *err);
struct agent_conn *agent_conn_ref(struct agent_conn *agent);
void agent_conn_unref(struct agent_conn *agent);
DEFINE_CLEANUP(struct agent_conn *, agent_conn_unref)

/* Fails all calls, now and later, with ERROR_NOT_RUNNING. */
void agent_conn_close(struct agent_conn *agent);

/* Whether the connection has broken or been closed. If so, `err` says why. */
bool agent_conn_is_down(struct agent_conn *agent, struct error *err);

/*
 * Call these before and after a capture, which may break the socket. agent_conn_resume takes
 * ownership of a new socket, or keeps the old socket given -1. A hello must follow.
 */
void agent_conn_suspend(struct agent_conn *agent);
void agent_conn_resume(struct agent_conn *agent, int socket);

/*
 * Makes the calls that pass a closed gate fail with `why`, now and until this is called with NULL.
 * So a thread that waits for a hook, a freeze or a reseal gives up, while commands carry on.
 */
void agent_conn_interrupt(struct agent_conn *agent, const struct error *why);

/* How many calls have failed because of agent_conn_interrupt. */
uint64_t agent_conn_interrupted_calls(struct agent_conn *agent);

/* How long ago a caller last waited for a command or a file. 0 while a caller waits. */
int64_t agent_conn_idle_ms(struct agent_conn *agent);

enum guest_kind {
    GUEST_RESTORED, /* a guest that was just booted or restored */
    GUEST_ADOPTED,  /* a guest that another daemon may have left halfway through a frame */
    GUEST_SAME,     /* the guest that this connection froze; waiting calls carry on */
    GUEST_HALTED,   /* as GUEST_SAME, but it was saved unfrozen, maybe halfway through a frame */
};

struct greeting {
    bool frozen;
    uint32_t has; /* HAS_* */
};

/* Starts the conversation with the agent, and blocks for its greeting. Leaves the gate closed. */
int agent_conn_hello(struct agent_conn *agent, enum guest_kind guest, struct wait wait,
                     struct greeting *out, struct error *err);
void agent_conn_open_gate(struct agent_conn *agent);

/* The protocol version from the last hello, or 0 before the first. */
uint32_t agent_conn_protocol(const struct agent_conn *agent);

/*
 * Sends a request and blocks until the answer comes or `wait` ends. `args` and `reply` may be NULL.
 * A call that is given up may still take effect.
 */
int agent_conn_call(struct agent_conn *agent, enum op op, const struct writer *args,
                    struct wait wait, struct reply *reply, struct error *err);

/* As agent_conn_call, but no client waits for it, so agent_conn_idle_ms does not count it. */
int agent_conn_call_in_background(struct agent_conn *agent, enum op op, const struct writer *args,
                                  struct wait wait, struct reply *reply, struct error *err);

/*
 * Requests that travel together, and of which the agent runs each only if the one before it
 * succeeded; see OP_CHAINED. A chain is for one thread, and for requests that pass a closed gate.
 * Freeing it gives up the requests without an answer, which may still take effect.
 */
struct agent_chain;

enum { CHAIN_SKIPPED = 1 };

struct agent_chain *agent_chain_new(struct agent_conn *agent); /* borrows `agent` */
void agent_chain_free(struct agent_chain *chain);
DEFINE_CLEANUP(struct agent_chain *, agent_chain_free)

void agent_chain_add(struct agent_chain *chain, enum op op, const struct writer *args);

/* A hello can only come first. Pass its reply to agent_conn_read_greeting. */
void agent_chain_add_hello(struct agent_chain *chain, enum guest_kind guest);
int agent_conn_read_greeting(struct agent_conn *agent, struct reply *reply, struct greeting *out,
                             struct error *err);

/* Whether agent_chain_next has been called for every request. */
bool agent_chain_is_over(const struct agent_chain *chain);

/*
 * The first call sends the chain. Each call blocks for the next request's answer, or until `wait`
 * ends, and returns 0, -1 or CHAIN_SKIPPED. `reply` may be NULL.
 */
int agent_chain_next(struct agent_chain *chain, struct wait wait, struct reply *reply,
                     struct error *err);

/* Queues a request and does not wait for the answer. */
void agent_conn_notify(struct agent_conn *agent, enum op op, const struct writer *args);

/* Maps a guest's error number to a kind. Kinds that no guest may report give ERROR_INTERNAL. */
enum error_kind agent_conn_guest_error_kind(uint32_t number);

/* Fails with ERROR_UNSUPPORTED for a version of the protocol that this ramet does not speak. */
int agent_check_protocol(int64_t version, struct error *err);
