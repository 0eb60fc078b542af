/* The report on what clones of a guest share: a list of {pid, command, risk, what}, worst first. */
#pragma once

#include "base/json.h"
#include "proto/frame.h"

enum { RISKS_MAX_LISTED = 256 };

/* From the reply to OP_FREEZE of an agent that speaks `protocol`. */
json_t *risks_of_processes(struct reader *reply, uint32_t protocol, bool runtime_hooks);

/* Adds a credential whose old value stays valid. Its pid is 0. */
void risks_add_credential(json_t *risks, const char *name, const char *why);

/* Fails with ERROR_FORK_UNSAFE, and names them, if any is cryptographic. */
int risks_refuse(const json_t *risks, struct error *err);
