/* A guest's serial console, kept in a log that the guest cannot grow without bound. */
#pragma once

#include "base/error.h"

#define CONSOLE_FILE "console.log"
#define CONSOLE_POWER_DOWN "reboot: Power down"

struct console;

/*
 * Takes `stream`, which is non-blocking, and drains it on a thread of its own. For a VMM that has
 * no power switch, `pidfd` is killed at the guest's last words. It is borrowed, and may be -1.
 */
struct console *console_start(int stream, int dir, int pidfd, struct error *err);

/* Stores what has already arrived, then stops. */
void console_stop(struct console *console);

/* A file that writers append to, and that is cut back to its last 64 KiB at twice that. */
int bounded_log_open(int dir, const char *name, struct error *err);
void bounded_log_trim(int log);
char *bounded_log_text(int dir, const char *name);
