/* The image's systemd, from the host's side. */
#pragma once

#include "agent/agent_conn.h"

struct init_state {
    bool present; /* the image has systemd */
    bool started;
};

/* With `start`, starts systemd if it is present and has not been started. `out` may be NULL. */
int init_call(struct agent_conn *agent, bool start, struct wait wait, struct init_state *out,
              struct error *err);

/*
 * Blocks until a systemd that was started has finished its boot. Returns 1 if a unit has failed,
 * and otherwise 0.
 */
int init_await(struct agent_conn *agent, struct wait wait, struct error *err);
