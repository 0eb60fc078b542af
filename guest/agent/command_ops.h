/* The host's requests that start, read, feed and end commands. They return as ops_run does. */
#pragma once

#include "guest/agent/command.h"

enum { OP_WAITS = 1 };

int command_ops_start(struct commands *commands, struct reader *args, struct writer *reply,
                      struct error *err);
int command_ops_list(const struct commands *commands, struct writer *reply, struct error *err);

/* Those whose first field is a pid. */
int command_ops_run(struct commands *commands, uint8_t op, struct reader *args,
                    struct writer *reply, struct error *err);
