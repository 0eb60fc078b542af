/*
 * The host's requests that start, read, feed and end commands. None of them blocks. Each returns 0
 * with `reply` filled, -1 with `err` filled, or OP_WAITS to be run again later.
 */
#pragma once

#include "guest/agent/command.h"

enum { OP_WAITS = 1 };

int command_ops_start(struct commands *commands, struct reader *args, struct writer *reply,
                      struct error *err);
int command_ops_list(const struct commands *commands, struct writer *reply, struct error *err);

/* Runs any of the requests whose first field is the pid of a command. */
int command_ops_run(struct commands *commands, uint8_t op, struct reader *args,
                    struct writer *reply, struct error *err);
