#include "cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

enum { DEFAULT_COLUMNS = 80, DEFAULT_ROWS = 24 };

void terminal_size(int *columns, int *rows)
{
    struct winsize size = { 0 };

    for (int fd = 0; fd <= STDERR_FILENO && size.ws_col == 0; fd++)
        ioctl(fd, TIOCGWINSZ, &size);
    *columns = size.ws_col ? size.ws_col : DEFAULT_COLUMNS;
    *rows = size.ws_row ? size.ws_row : DEFAULT_ROWS;
}

void raw_mode_enter(struct raw_mode *mode)
{
    if (tcgetattr(STDIN_FILENO, &mode->before) < 0)
        return;

    struct termios raw = mode->before;
    cfmakeraw(&raw);
    mode->entered = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

void raw_mode_leave(const struct raw_mode *mode)
{
    if (mode->entered)
        tcsetattr(STDIN_FILENO, TCSANOW, &mode->before);
}
