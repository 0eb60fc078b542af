/*
 * While the main thread reads a guest command's output, the forwarder's threads send the command
 * our standard input and our terminal's size, and kill the command on SIGINT, SIGTERM or SIGHUP.
 */
#pragma once

#include "client/data_plane.h"

struct forwarder;

/* Borrows its arguments until forwarder_finish. */
struct forwarder *forwarder_new(const struct client *client, const struct target *target,
                                const struct process_request *request, struct error *err);

/*
 * Starts forwarding. Before this call, a signal ends this process as usual, and the daemon then
 * ends the command.
 */
void forwarder_started(struct forwarder *forwarder, int64_t pid);

/*
 * Joins the threads and frees `forwarder`. Returns the signal that we received and answered by
 * killing the command, or 0.
 */
int forwarder_finish(struct forwarder *forwarder);

/* Gets the size of this process's terminal, or 80 by 24 if no standard stream is a terminal. */
void terminal_size(int *columns, int *rows);
