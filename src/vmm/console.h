/* Copies a guest's serial console to a log that the guest cannot grow without bound. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

#define CONSOLE_FILE "console.log"
#define CONSOLE_POWER_DOWN "reboot: Power down"
/* Also what `poweroff` ends with on a machine that cannot power off. */
#define CONSOLE_HALT ": System halted"
#define CONSOLE_RESTART "reboot: Restarting system"
#define CONSOLE_RESET "sysrq: Resetting"

struct console;

/* When the console's thread kills the VMM. The descriptors are borrowed. */
struct console_watch {
    int pidfd;
    int vital;    /* When the peer of this socket has gone. May be -1. */
    bool on_halt; /* When the console prints CONSOLE_POWER_DOWN or CONSOLE_HALT. */
};

/* Takes ownership of `stream`, which must be non-blocking, and drains it on a new thread. */
struct console *console_start(int stream, int dir, struct console_watch watch, struct error *err);

/* Logs the text that has already arrived, joins the thread and frees `console`. */
void console_stop(struct console *console);

/*
 * A bounded log is a file that writers append to. Trimming cuts it back to its last 64 KiB once it
 * exceeds 128 KiB.
 */
int bounded_log_open(int dir, const char *name, struct error *err);
void bounded_log_trim(int log);
char *bounded_log_text(int dir, const char *name);
