/* The guest agent, which is process 1 of every guest. Under any other pid it runs as a helper. */
#include "guest/agent/boot.h"
#include "guest/agent/helper.h"
#include "guest/agent/server.h"
#include "proto/protocol.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

static int run_init(bool admission, struct error *err)
{
    /* Kernel threads have session 0, which is how the freeze tells them from the workload. */
    setsid();
    if (boot_load_drivers(err) < 0)
        return -1;
    if (admission) {
        boot_report_admission();
        for (;;)
            pause();
    }
    return boot_enter_root(err) < 0 ? -1 : server_run(err);
}

int main(int argc, char **argv)
{
    struct error err;

    if (getpid() != 1)
        return helper_main(argc, argv);

    run_init(strcmp(argv[argc - 1], ADMISSION_ARGUMENT) == 0, &err);
    fprintf(stderr, AGENT_FATAL "%s\n", err.message);
    tcdrain(STDERR_FILENO);
    reboot(RB_AUTOBOOT); /* ends the VMM, without the kernel panic that an exit would cause */
    return 1;
}
