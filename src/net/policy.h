/* What a sandbox may reach. A policy never changes, and any thread may use one. */
#pragma once

#include "base/json.h"
#include "net/stack/wire.h"

enum { POLICY_MAX_RULES = 256, POLICY_NAME_BYTES = 254 };

struct policy;

/* Takes {mode: "public" or "none", allow, deny}. Other members are kept, and not read. */
struct policy *policy_new(json_t *document, struct error *err);
struct policy *policy_ref(struct policy *policy);
void policy_unref(struct policy *policy);
DEFINE_CLEANUP(struct policy *, policy_unref)

json_t *policy_document(const struct policy *policy);

enum verdict {
    VERDICT_DENIED,
    VERDICT_BY_NAME, /* only for a connection that shows an allowed name */
    VERDICT_ALLOWED,
    VERDICT_OPENED, /* in a range that is otherwise denied, so no proxy would reach it */
};

enum { PORT_ANY = 0 };

/* `is_host` says that the address is one of the host's own. `why` is set unless it is allowed. */
enum verdict policy_check(const struct policy *policy, struct endpoint to, bool is_host,
                          const char **why);

/* Whether an allowed name may lead to this address. */
bool policy_admits(const struct policy *policy, struct endpoint to, bool is_host, const char **why);

/* For a normalised name. With PORT_ANY, whether it may be looked up. */
bool policy_allows_name(const struct policy *policy, const char *name, uint16_t port);

/* Lowers the case and drops a final dot. False if it is no host name, or reads as an address. */
bool policy_normalise_name(const char *text, size_t size, char name[POLICY_NAME_BYTES]);
