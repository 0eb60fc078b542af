/* A command's output, as lines for a build's log. */
#pragma once

#include "sandbox/command.h"

/* Start it zeroed, but for `progress`. */
struct transcript {
    struct command command;
    const struct progress *progress; /* NULL only keeps the last lines */
    GString *partial[STREAM_COUNT];
    GQueue last;
    uint32_t end;
    int status;
};

/* Reads once, as command_read does. */
int transcript_read(struct transcript *transcript, uint32_t flags, struct wait wait,
                    struct error *err);
int transcript_read_all(struct transcript *transcript, struct wait wait, struct error *err);

/* Fails, with its last lines, if it has ended with anything but status 0. */
int transcript_result(const struct transcript *transcript, struct error *err);
void transcript_clear(struct transcript *transcript);
