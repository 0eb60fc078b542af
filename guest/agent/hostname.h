/* The sandbox's hostname, wherever the workload reads it. */
#pragma once

#include "guest/agent/generators/process_scan.h"

/* The workload must be frozen. */
int hostname_set(const struct process_scan *scan, const char *name, struct error *err);
