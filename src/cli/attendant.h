/* While the main thread reads a command's output: feeds it our input and our terminal's size, and
 * kills it on Ctrl-C. */
#pragma once

#include "client/processes.h"

struct attendant;

/* Borrows its arguments until attendant_finish. */
struct attendant *attendant_new(const struct client *client, const struct target *target,
                                const struct process_request *request, struct error *err);

/* Until now a signal ends this process as usual, and the daemon then ends the command. */
void attendant_started(struct attendant *attendant, int64_t pid);

/* Frees it. Returns the signal for which it killed the command, or 0. */
int attendant_finish(struct attendant *attendant);
