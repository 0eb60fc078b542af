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

/* What keeps a guest's memory from being cloned. */
enum tolerance {
    TOLERATE_USUAL,  /* a process of RISK_CRYPTOGRAPHIC */
    TOLERATE_SHARED, /* nothing */
    TOLERATE_STRICT, /* also one of RISK_SUSPECTED, and a credential */
};

/* From "allow_shared" and "strict" under "ramet" in the body of a request. */
int risks_read_tolerance(const json_t *body, enum tolerance *out, struct error *err);

/* Fails with ERROR_FORK_UNSAFE, and names the first few. `risks` may be any JSON, or NULL. */
int risks_refuse(const json_t *risks, enum tolerance tolerance, struct error *err);
