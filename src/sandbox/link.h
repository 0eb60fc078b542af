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

struct link;

struct reply {
    void *storage;
    struct reader fields;
};

void reply_clear(struct reply *reply);

/* Takes `socket`. If the connection breaks, the eventfd `alarm` is written, unless it is -1. */
struct link *link_new(int socket, int alarm, struct error *err);
struct link *link_ref(struct link *link);
void link_unref(struct link *link);
DEFINE_CLEANUP(struct link *, link_unref)

/* Fails all calls, now and later, with ERROR_NOT_RUNNING. */
void link_close(struct link *link);

/* If the connection has broken or been closed, says why in `err`. */
bool link_is_down(struct link *link, struct error *err);

/*
 * Around a capture, which may break the socket. link_carry_on takes a new one, or -1 to keep the
 * old. A hello must follow.
 */
void link_suspend(struct link *link);
void link_carry_on(struct link *link, int socket);

enum link_peer {
    LINK_RESTORED, /* a guest that was just booted or restored */
    LINK_ADOPTED,  /* one that another daemon may have left halfway through a frame */
    LINK_SAME,     /* the one that this link froze: its waiting calls carry on */
};

struct greeting {
    bool frozen;
    uint32_t has; /* HAS_* */
};

/* Starts a connection. */
int link_hello(struct link *link, enum link_peer peer, struct wait wait, struct greeting *out,
               struct error *err);
void link_open_gate(struct link *link);

/* The version that the last hello gave. */
uint32_t link_protocol(const struct link *link);

/* Fails if the agent is older than `version`. `what` names what it then lacks. */
int link_require(const struct link *link, uint32_t version, const char *what, struct error *err);

/* `args` and `reply` may be NULL. A call that is given up may still take effect. */
int link_call(struct link *link, enum op op, const struct writer *args, struct wait wait,
              struct reply *reply, struct error *err);

/* A call whose result nobody waits for. */
void link_notify(struct link *link, enum op op, const struct writer *args);

/* A guest may name only the kinds of error that are its own to report. */
enum error_kind link_guest_error_kind(uint32_t number);
