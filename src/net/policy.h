/* The rules for what a sandbox may reach. A policy is immutable, so any thread may use it. */
#pragma once

#include "base/json.h"
#include "net/stack/wire.h"

enum { POLICY_MAX_RULES = 256, POLICY_NAME_BYTES = 254 };

/* A flag in a policy's document: its rules came from a snapshot, and open no closed range. */
#define POLICY_INHERITED "inherited"

/* A member of a policy's document: another {mode, allow, deny}, which must also allow. */
#define POLICY_CEILING "ceiling"

#define POLICY_DENIED_NAME "not an allowed name"

struct policy;

/*
 * Parses {mode: "public" or "none", allow, deny, inherited, ceiling}, and keeps a reference to
 * `document`. Other members are ignored. `daemon_ceiling` is a second ceiling, or NULL.
 *
 * A destination must be allowed by the document and by each ceiling. A closed range must be opened
 * by each ceiling, and then counts as public for the document's own rules, unless those are
 * inherited.
 */
struct policy *policy_new(json_t *document, struct error *err);
struct policy *policy_new_under(json_t *document, const json_t *daemon_ceiling, struct error *err);
struct policy *policy_ref(struct policy *policy);
void policy_unref(struct policy *policy);
DEFINE_CLEANUP(struct policy *, policy_unref)

json_t *policy_document(const struct policy *policy);

enum verdict {
    VERDICT_DENIED,
    VERDICT_BY_NAME, /* Allowed only if the connection shows an allowed name. */
    VERDICT_ALLOWED,
    VERDICT_OPENED, /* Allowed, and inside a closed range, which a proxy would not reach. */
};

enum { PORT_ANY = 0 };

/*
 * Decides on a connection. `is_host` says that the address is one of the host's own. `why` is set
 * to the reason for VERDICT_DENIED and VERDICT_BY_NAME, and otherwise to NULL.
 */
enum verdict policy_check(const struct policy *policy, struct endpoint to, bool is_host,
                          const char **why);

/*
 * Both return NULL, or the reason for a denial. The first decides on a connection that shows
 * `name`, and the second on a DNS query. `name` is normalised, or empty if there is none.
 */
const char *policy_denies(const struct policy *policy, struct endpoint to, bool is_host,
                          const char *name);
const char *policy_denies_lookup(const struct policy *policy, const char *name);

/* Names the closed range that an address is in, or returns NULL. */
const char *policy_closed_range(uint32_t address, bool is_host);

/*
 * Whether an allowed name may resolve to this address. An address in a closed range, such as a
 * private range, must have been opened. `why` is set only for a denial.
 */
bool policy_may_resolve_to(const struct policy *policy, struct endpoint to, bool is_host,
                           const char **why);

/* Names the closed range in which the allow rule at `index` lies, or returns NULL. */
const char *policy_rule_opens(const struct policy *policy, size_t index,
                              bool (*is_host)(uint32_t address));

/*
 * Whether `policy` allows all that the allow rule of `other` at `index` does, on any host. An
 * address or a range needs a rule for just that, because a rule for a part may open what the whole
 * does not.
 */
bool policy_covers_rule(const struct policy *policy, const struct policy *other, size_t index);

/*
 * Copies `text` to `name` in lower case and without a final dot. Returns false if `text` is not a
 * host name, or could be read as an address.
 */
bool policy_normalise_name(const char *text, size_t size, char name[POLICY_NAME_BYTES]);
