/*
 * The fork report, which says what the clones of a guest share. It is a list, worst first, of {pid,
 * command, risk, what, generators: [{generator, keys, outcome, reason}]}.
 */
#pragma once

#include "base/json.h"
#include "proto/frame.h"

enum risk {
    RISK_CRYPTOGRAPHIC, /* a generator of keys was seen, and is not renewed */
    RISK_SUSPECTED,     /* there are signs of such a generator */
    RISK_REPEATS,
    RISK_UNKNOWN,
    RISK_COVERED,
    RISK_COUNT,
};

/*
 * A report ends at RISKS_MAX_LISTED entries or at RISKS_MAX_BYTES, because every child's record and
 * the manifest contain a copy.
 */
enum { RISKS_MAX_LISTED = 256, RISKS_MAX_BYTES = 192 * 1024, RISKS_MAX_GENERATORS = 24 };

/*
 * Builds the report from the process scan in the reply to OP_FREEZE of an agent that speaks
 * `protocol`. A malformed reply is itself reported as a cryptographic risk.
 */
json_t *risks_of_processes(struct reader *reply, uint32_t protocol, bool runtime_hooks);

/* Adds an entry, with pid 0, for a credential whose old value stays valid. */
void risks_add_credential(json_t *risks, const char *name, const char *why);

/* Which entries of the report keep a guest's memory from being cloned. */
enum tolerance {
    TOLERATE_USUAL,  /* a process of RISK_CRYPTOGRAPHIC */
    TOLERATE_SHARED, /* nothing */
    TOLERATE_STRICT, /* also a process of RISK_SUSPECTED, and a credential */
};

/* Reads "allow_shared" and "strict" under "ramet" in the body of a request. */
int risks_read_tolerance(const json_t *body, enum tolerance *out, struct error *err);

/*
 * Fails with ERROR_FORK_UNSAFE if `tolerance` refuses any entries, and names the first few. `risks`
 * may be any JSON, or NULL.
 */
int risks_refuse(const json_t *risks, enum tolerance tolerance, struct error *err);
