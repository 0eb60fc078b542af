/* A command's output, as lines for a build's log. */
#pragma once

#include "agent/command.h"

/* Start it zeroed, but for `progress`. */
struct build_log {
    struct command command;
    const struct progress *progress; /* NULL only keeps the last lines */
    GString *partial[STREAM_COUNT];
    GQueue last;
    uint32_t end;
    int status;
};

/* Reads once, as command_read does. */
int build_log_read(struct build_log *build_log, uint32_t flags, struct wait wait,
                   struct error *err);
int build_log_read_all(struct build_log *build_log, struct wait wait, struct error *err);

/* Fails, with its last lines, if it has ended with anything but status 0. */
int build_log_result(const struct build_log *build_log, struct error *err);
void build_log_clear(struct build_log *build_log);
