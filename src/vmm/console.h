/* Copies a guest's serial console to a log that the guest cannot grow without bound. */
#pragma once

#include "base/error.h"

#define CONSOLE_FILE "console.log"
#define CONSOLE_POWER_DOWN "reboot: Power down"
/* Also what `poweroff` ends with on a machine that cannot power off. */
#define CONSOLE_HALT ": System halted"
#define CONSOLE_RESTART "reboot: Restarting system"
#define CONSOLE_RESET "sysrq: Resetting"

struct console;

/*
 * Takes ownership of `stream`, which must be non-blocking, and drains it on a new thread. `pidfd`
 * is for a VMM that does not exit when its guest powers off: that process is killed when the
 * console prints CONSOLE_POWER_DOWN or CONSOLE_HALT, or when the peer of the socket `vital` has
 * gone. Both are borrowed, and may be -1.
 */
struct console *console_start(int stream, int dir, int pidfd, int vital, struct error *err);

/* Logs the text that has already arrived, joins the thread and frees `console`. */
void console_stop(struct console *console);

/*
 * A bounded log is a file that writers append to. Trimming cuts it back to its last 64 KiB once it
 * exceeds 128 KiB.
 */
int bounded_log_open(int dir, const char *name, struct error *err);
void bounded_log_trim(int log);
char *bounded_log_text(int dir, const char *name);
