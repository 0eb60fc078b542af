/*
 * The report on what clones of a guest share: a list, worst first, of
 * {pid, command, risk, what, generators: [{generator, keys, outcome, reason}]}.
 */
#pragma once

#include "base/json.h"
#include "proto/frame.h"

enum risk {
    RISK_CRYPTOGRAPHIC, /* a generator of keys was seen, and is not renewed */
    RISK_SUSPECTED,     /* there are signs of one */
    RISK_REPEATS,
    RISK_UNKNOWN,
    RISK_COVERED,
    RISK_COUNT,
};

/* The list ends at either of the first two. Every child's record and a manifest hold a copy. */
enum { RISKS_MAX_LISTED = 256, RISKS_MAX_BYTES = 192 * 1024, RISKS_MAX_GENERATORS = 24 };

/* From the reply to OP_FREEZE of an agent that speaks `protocol`. A bad one is a risk itself. */
json_t *risks_of_processes(struct reader *reply, uint32_t protocol, bool runtime_hooks);

/* Adds a credential whose old value stays valid. Its pid is 0. */
void risks_add_credential(json_t *risks, const char *name, const char *why);

/* Fails with ERROR_FORK_UNSAFE, and names them, if any is cryptographic. */
int risks_refuse(const json_t *risks, struct error *err);
