/* The sockets that a clone must not go on using, in every network namespace. See sock_diag(7). */
#pragma once

#include "guest/agent/generators/process_scan.h"

/*
 * Adds a finding to each process that has an unconnected UDP socket. Returns whether any socket is
 * connected to the outside, or true if the sockets cannot be listed.
 */
bool connections_scan(struct process_scan *scan);

/* Destroys the sockets that are connected to the outside. Their programs get ECONNABORTED. */
int connections_destroy(const struct process_scan *scan, struct error *err);
