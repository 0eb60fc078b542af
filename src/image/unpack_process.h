/* Starts an unpacker in the jail. */
#pragma once

#include "base/process.h"

/*
 * Returns the daemon's end of the unpacker's socket, which does not block. The process ends with
 * the calling thread.
 */
int unpack_process_start(uint64_t memory_bytes, struct process *out, struct error *err);
