/* Runs one of the server's own shell scripts in a guest. */
#pragma once

#include "client/client.h"

struct guest_script {
    const char *text; /* For /bin/sh. It may print only a little before it has read `input`. */
    const json_t *arguments; /* An array of strings for "$@", or NULL. */
    const GString *input;    /* May be NULL. */
    bool as_root;
};

/* Blocks until the script ends. If the script fails, the error quotes what it printed. */
int guest_script_run(struct client *client, const struct target *target,
                     const struct guest_script *script, struct error *err);
