/* The terminal that this process runs in, while it stands for one in a guest. */
#pragma once

#include <stdbool.h>
#include <termios.h>

/* 80 by 24 if none of the standard streams is a terminal. */
void terminal_size(int *columns, int *rows);

/* Start it zeroed. */
struct raw_mode {
    struct termios before;
    bool entered;
};

/* Passes every key on as it is, Ctrl-C too. Does nothing unless standard input is a terminal. */
void raw_mode_enter(struct raw_mode *mode);
void raw_mode_leave(const struct raw_mode *mode);
