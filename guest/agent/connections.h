/* The sockets that a clone must not go on using, in every network namespace. See sock_diag(7). */
#pragma once

#include "guest/agent/generators/process_scan.h"

/* Marks each process that has an unconnected UDP socket. True if any socket is connected outward.
 */
bool connections_scan(struct process_scan *scan);

/* Destroys those. Their programs get ECONNABORTED. */
int connections_destroy(const struct process_scan *scan, struct error *err);
