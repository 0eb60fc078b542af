#include "guest/agent/terminal.h"

#include "base/scope.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

int terminal_open(uint32_t columns, uint32_t rows, int *slave, struct error *err)
{
    AUTO(closep) int master = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    struct termios modes;

    if (master < 0 || unlockpt(master) < 0 ||
        (*slave = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        tcgetattr(*slave, &modes) < 0)
        return error_sys(err, errno, "open a terminal in the guest");
    modes.c_iflag |= IUTF8;
    tcsetattr(*slave, TCSANOW, &modes);
    return terminal_resize(master, columns, rows, err) < 0 ? -1 : take_fd(&master);
}

int terminal_resize(int master, uint32_t columns, uint32_t rows, struct error *err)
{
    const struct winsize size = { .ws_col = (uint16_t)columns, .ws_row = (uint16_t)rows };

    return ioctl(master, TIOCSWINSZ, &size) < 0 ? error_sys(err, errno, "resize the terminal") : 0;
}
